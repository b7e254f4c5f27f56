package timers_test

import (
	"context"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenure-operator/tenure/pkg/timers"
)

// wrapped is a source with Reconciler. The test is its controller.
type wrapped struct {
	*timers.TickSource[*widget]
	w     *world
	inner reconcile.Reconciler
	// runs has what RunFrom gave in each reconcile.
	runs journal[timers.Run]
	stop func()
}

func (w *world) wrapped(mgr manager.Manager, opts options, fn func(context.Context) error) *wrapped {
	opts.Name = w.name
	s := &wrapped{TickSource: must(timers.NewTickSource(mgr, &widget{}, opts)), w: w}
	s.inner = s.Reconciler(reconcile.Func(func(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
		s.runs.add(timers.RunFrom(ctx))
		return reconcile.Result{}, fn(ctx)
	}))
	queue := workqueue.NewTypedRateLimitingQueue(workqueue.DefaultTypedControllerRateLimiter[reconcile.Request]())
	ctx, cancel := context.WithCancel(context.Background())
	s.stop = func() {
		cancel()
		queue.ShutDown()
		w.sleep(time.Minute)
	}
	w.t.Cleanup(s.stop)
	w.Expect(s.Start(ctx, queue)).To(Succeed())
	w.sleep(0)
	return s
}

func (s *wrapped) reconcile() error {
	_, err := s.inner.Reconcile(context.Background(), reconcile.Request{NamespacedName: key("a")})
	return err
}

func succeed(context.Context) error { return nil }

// standby is a manager that is elected when the channel closes.
type standby struct {
	manager.Manager
	elected chan struct{}
}

func (s standby) Elected() <-chan struct{} { return s.elected }

// A controller with EnableWarmup starts its sources on a standby.
func TestASourceThatWarmedUpStartsFromTheLeadersLastCheckpoint(t *testing.T) {
	remember(t, func(w *remembering) {
		w.create("a", stamped)
		leader := w.wrapped(w.mgr, atOne, func(ctx context.Context) error { return timers.SetNextRun(ctx, w.began.Add(5*hour)) })
		w.sleep(time.Minute)
		mgr := standby{w.mgr, make(chan struct{})}
		next := w.wrapped(mgr, atOne, succeed)
		w.until(2 * hour)
		w.Expect(leader.reconcile()).To(Succeed())
		leader.stop()
		close(mgr.elected)
		w.sleep(time.Minute)
		w.Expect(next.reconcile()).To(Succeed())
		w.Expect(next.runs.all()).To(HaveExactElements(BeZero()), "the leader has run that slot")
		w.Expect(next.Task(key("a"))).To(HaveField("NextRun", BeTemporally("==", w.began.Add(5*hour))))
	})
}

// A controller that needs no election starts on a standby, and its workers wait for WaitForSync.
func TestASourceThatWaitsForTheElectionDoesNotHoldUpItsController(t *testing.T) {
	remember(t, func(w *remembering) {
		w.create("a", stamped)
		opts, mgr := atOne, standby{w.mgr, make(chan struct{})}
		opts.Controls = true
		src, began := w.wrapped(mgr, opts, succeed), time.Now()
		w.Expect(src.WaitForSync(context.Background())).To(Succeed())
		w.Expect(time.Since(began)).To(BeNumerically("<", 2*time.Second))
		w.Expect(src.Task(key("a"))).Error().To(MatchError(timers.ErrNotActive))

		close(mgr.elected)
		w.sleep(time.Minute)
		w.Expect(src.Task(key("a"))).To(HaveField("NextRun", BeTemporally("==", w.began.Add(hour))))
	})
}

func TestTheRetryOfATicksReconcileStillServesItsSlot(t *testing.T) {
	remember(t, func(w *remembering) {
		w.create("a", stamped)
		once := failing(1)
		src := w.wrapped(w.mgr, atOne, func(ctx context.Context) error {
			if err := once(ctx, nil); err != nil {
				return err
			}
			return timers.SetNextRun(ctx, w.began.Add(5*hour))
		})
		w.until(hour)
		w.Expect(src.reconcile()).To(MatchError(errBroken))
		w.Expect(src.reconcile()).To(Succeed())
		w.Expect(src.runs.all()).To(HaveEach(HaveField("Scheduled", BeTemporally("==", w.began.Add(hour)))))
	})
}

// A source refuses StuckAfter and Timeout, so nobody could raise the limit.
func TestALongReconcileIsNotReportedAsStuck(t *testing.T) {
	remember(t, func(w *remembering) {
		w.create("a", stamped)
		src := w.wrapped(w.mgr, atOne, func(ctx context.Context) error { return taking(2*time.Minute)(ctx, nil) })
		w.until(hour)
		w.Expect(src.reconcile()).To(Succeed())
		w.Expect(w.events.all()).To(BeEmpty())
		w.Expect(src.Status().LastError).NotTo(HaveOccurred())
	})
}

// So does the source of a controller that needs no election.
func TestASourceTicksOnAStandbyAndLeavesTheCheckpointAlone(t *testing.T) {
	remember(t, func(w *remembering) {
		w.create("a", stamped)
		src := w.wrapped(standby{w.mgr, make(chan struct{})}, atOne, succeed)
		w.until(2 * hour)
		w.Expect(src.reconcile()).To(Succeed())
		w.Expect(src.runs.all()).To(HaveExactElements(HaveField("Scheduled", BeTemporally("==", w.began.Add(hour)))))
		w.Expect(w.leases.all()).To(BeEmpty())
	})
}

func TestATerminalErrorOfAReconcileDoesNotEndItsTicks(t *testing.T) {
	remember(t, func(w *remembering) {
		w.create("a", stamped)
		src := w.wrapped(w.mgr, atOne, func(context.Context) error { return reconcile.TerminalError(errBroken) })
		for _, at := range hours(1, 25) {
			w.until(at)
			w.Expect(src.reconcile()).To(MatchError(errBroken))
		}
		w.Expect(w.runs("terminal")).To(BeEquivalentTo(2))
	})
}
