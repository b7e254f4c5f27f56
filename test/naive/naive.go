// Package naive is an operator that is correct on a stock manager, and does nothing more to defend
// itself. The parity suite and the chaos run use it to find where Tenure is less safe.
//
// A parent is a Widget, and its one child is a Gadget. The operator reads only its cache, names
// children with generateName, ignores changes to a parent's status, and works in two steps. Do not
// make it more careful: a live read or a fixed name would hide the faults that it is there to show.
package naive

import (
	"cmp"
	"context"
	"errors"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/peering"
	"github.com/tenure-operator/tenure/pkg/timers"
)

// What the operator writes to the cluster.
const (
	// Finalizer is the timer's, on each parent.
	Finalizer = "test.tenure.dev/naive"
	// MakerAnnotation and TermAnnotation say which replica created a child, and in which term.
	MakerAnnotation = "test.tenure.dev/maker"
	TermAnnotation  = "test.tenure.dev/term"
	// HalfDone is a parent's status message between the two steps.
	HalfDone = "half done"
)

// BulkLabel marks the parents of a large population. Their work has one step and is not started
// again, so that a term does not begin with thousands of writes. They also have the probe.
const BulkLabel = "test.tenure.dev/bulk"

func isBulk(parent *testapi.Widget) bool { return metav1.HasLabel(parent.ObjectMeta, BulkLabel) }

// Done is a parent's status message after the second step.
func Done(child string) string { return "done with " + child }

// The kinds of [Event].
const (
	// Reconciling is the start of a reconcile of a parent that the cache shows as live.
	Reconciling = "Checking the parent"
	// Running is the start of a run of the timer.
	Running = "Running the parent's timer"
	// BackedUp is the end of a run of the daily timer.
	BackedUp = "Backed up the parent"
	// Created means that the server has confirmed the creation of a child.
	Created = "Created a child"
	// Acting is an act of the code that waits for Elected. It has no parent and no term.
	Acting = "Acting as the elected replica"
)

// Event is something that the operator did for a parent.
type Event struct {
	Kind   string
	Parent types.UID
	// Term is 0 on a stock manager.
	Term int64
	// Generation is set for [Reconciling], Slot for [Running] and [BackedUp], and Child for [Created].
	Generation int64
	Slot       time.Time
	Child      string
}

// Options configure the operator.
type Options struct {
	// Identity names this replica on the children that it creates.
	Identity string
	// StepGap is the time between the two steps. The default is 100 ms.
	StepGap time.Duration
	// Report is required. It is called with each Event, from several goroutines.
	Report func(Event)
	// Backend, if set, adds a second timer that calls it for each parent with [BulkLabel].
	Backend func() error
	// UseElected adds code that waits for Elected, and so cannot be paused.
	UseElected bool
}

func (o Options) report(ctx context.Context, e Event) {
	e.Term, _ = peering.TermFrom(ctx)
	o.Report(e)
}

// Rules are the permissions that the operator needs, apart from those of its election: what
// docs/operations.md lists, and what the controller uses. It may not get an object.
func Rules() []rbacv1.PolicyRule {
	return []rbacv1.PolicyRule{
		testkit.Rule(testapi.Widgets, "list", "watch", "patch"),
		testkit.Rule(schema.GroupResource{Group: testapi.Widgets.Group, Resource: "widgets/status"}, "patch"),
		testkit.Rule(testapi.Gadgets, "list", "watch", "create"),
		testkit.Rule(schema.GroupResource{Group: "events.k8s.io", Resource: "events"}, "create", "patch"),
	}
}

// Add adds the controller and the timers to a manager whose scheme has the test kinds.
func Add(mgr manager.Manager, opts Options) error {
	opts.StepGap = cmp.Or(opts.StepGap, 100*time.Millisecond)
	if err := addController(mgr, opts); err != nil {
		return err
	}
	if opts.UseElected {
		if err := mgr.Add(electedActor{mgr, opts.Report}); err != nil {
			return err
		}
	}
	if opts.Backend != nil {
		if err := addProbe(mgr, opts.Backend); err != nil {
			return err
		}
	}
	return errors.Join(addTimer(mgr, opts), addDaily(mgr, opts))
}

// addTimer adds a timer whose first slot is at once and whose second is later than any test ends.
// So a second run for a parent always repeats a slot.
func addTimer(mgr manager.Manager, opts Options) error {
	timer, err := timers.New(mgr, &testapi.Widget{}, func(ctx context.Context, parent *testapi.Widget) error {
		slot := timers.RunFrom(ctx).Scheduled
		opts.report(ctx, Event{Kind: Running, Parent: parent.UID, Slot: slot})
		parent.Status.LastRun = &metav1.MicroTime{Time: slot}
		return nil
	}, timers.Options[*testapi.Widget]{
		Name:        "naive",
		Schedule:    timers.Every(365 * 24 * time.Hour),
		Finalizer:   Finalizer,
		PatchStatus: true,
		LastRun: func(parent *testapi.Widget) time.Time {
			if parent.Status.LastRun == nil {
				return time.Time{}
			}
			return parent.Status.LastRun.Time
		},
	})
	if err != nil {
		return err
	}
	return mgr.Add(timer)
}
