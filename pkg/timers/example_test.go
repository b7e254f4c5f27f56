package timers_test

import (
	"context"
	"fmt"
	"sync"
	"time"

	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	clocktesting "k8s.io/utils/clock/testing"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	v1 "github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/pkg/timers"
)

// These stand for an operator's own.
var (
	mgr        ctrl.Manager
	reconciler reconcile.Reconciler
	backUp     func(context.Context, *v1.Widget) error
	renew      func(context.Context, *v1.Widget) (expiry time.Time, err error)
	accountOf  func(*v1.Widget) string
	renewAtOf  func(*v1.Widget) time.Time
)

func ExampleNew() {
	ping, err := timers.New(mgr, &corev1.Service{}, func(ctx context.Context, service *corev1.Service) error {
		ctrl.LoggerFrom(ctx).Info("Pinging", "address", service.Spec.ClusterIP)
		return nil
	}, timers.Options[*corev1.Service]{Name: "ping", Schedule: timers.Every(30 * time.Second)})
	if err != nil {
		panic(err)
	}
	if err := mgr.Add(ping); err != nil {
		panic(err)
	}
}

// Each object has its own schedule and records its last run, so a restart neither repeats nor misses one.
func ExampleNew_scheduleFromTheSpec() {
	backup, err := timers.New(mgr, &v1.Widget{}, func(ctx context.Context, widget *v1.Widget) error {
		if err := backUp(ctx, widget); err != nil {
			widget.Status.Message = err.Error()
			return err
		}
		widget.Status.Message = ""
		widget.Status.LastRun = &metav1.MicroTime{Time: timers.RunFrom(ctx).Scheduled}
		return nil
	}, timers.Options[*v1.Widget]{
		Name: "backup",
		ScheduleFor: func(widget *v1.Widget) (timers.Schedule, error) {
			return timers.Cron(widget.Spec.Schedule, time.UTC)
		},
		LastRun: func(widget *v1.Widget) time.Time {
			if widget.Status.LastRun == nil {
				return time.Time{}
			}
			return widget.Status.LastRun.Time
		},
		PatchStatus: true,
		Finalizer:   "example.com/backup",
		Timeout:     10 * time.Minute,
	})
	if err != nil {
		panic(err)
	}
	if err := mgr.Add(backup); err != nil {
		panic(err)
	}
}

// People on call can pause this timer for one Widget, or run it now.
func ExampleOptions_controls() {
	backup, err := timers.New(mgr, &v1.Widget{}, backUp, timers.Options[*v1.Widget]{
		Name: "backup", Schedule: timers.Every(24 * time.Hour), Controls: true,
	})
	if err != nil {
		panic(err)
	}
	if err := mgr.Add(backup); err != nil {
		panic(err)
	}
}

// Backups start at night, though not on the last day of a month, and end with their window.
func ExampleWindow() {
	backup, err := timers.New(mgr, &v1.Widget{}, func(ctx context.Context, widget *v1.Widget) error {
		if closes := timers.RunFrom(ctx).WindowCloses; !closes.IsZero() {
			var cancel context.CancelFunc
			ctx, cancel = context.WithDeadline(ctx, closes)
			defer cancel()
		}
		return backUp(ctx, widget)
	}, timers.Options[*v1.Widget]{
		Name: "backup", Schedule: timers.Every(24 * time.Hour),
		Windows: []timers.Window{
			{Start: "0 22 * * *", Length: 8 * time.Hour, Zone: time.UTC},
			{Start: "0 0 L * *", Length: 24 * time.Hour, Zone: time.UTC, Deny: true},
		},
	})
	if err != nil {
		panic(err)
	}
	if err := mgr.Add(backup); err != nil {
		panic(err)
	}
}

// Each external account has a limiter, which two timers share.
func ExampleOptions_limiter() {
	var limiters sync.Map
	limiterFor := func(widget *v1.Widget) *rate.Limiter {
		limiter, _ := limiters.LoadOrStore(accountOf(widget), rate.NewLimiter(rate.Every(2*time.Second), 5))
		return limiter.(*rate.Limiter)
	}
	backup := timers.Options[*v1.Widget]{Name: "backup", Schedule: timers.Every(time.Hour), LimiterFor: limiterFor}
	verify := timers.Options[*v1.Widget]{Name: "verify", Schedule: timers.Every(24 * time.Hour), LimiterFor: limiterFor}

	for _, opts := range []timers.Options[*v1.Widget]{backup, verify} {
		timer, err := timers.New(mgr, &v1.Widget{}, backUp, opts)
		if err != nil {
			panic(err)
		}
		if err := mgr.Add(timer); err != nil {
			panic(err)
		}
	}
}

// A certificate is renewed a month before it expires.
func ExampleSetNextRun() {
	renewal, err := timers.New(mgr, &v1.Widget{}, func(ctx context.Context, widget *v1.Widget) error {
		expiry, err := renew(ctx, widget)
		if err != nil {
			return err
		}
		return timers.SetNextRun(ctx, expiry.AddDate(0, -1, 0))
	}, timers.Options[*v1.Widget]{Name: "renew", Schedule: timers.Every(24 * time.Hour)})
	if err != nil {
		panic(err)
	}
	if err := mgr.Add(renewal); err != nil {
		panic(err)
	}
}

// The reconciler records when to renew, and is called again then, also after a restart.
func ExampleNewTickSource() {
	renewals, err := timers.NewTickSource(mgr, &v1.Widget{}, timers.Options[*v1.Widget]{
		Name: "renew", NextRun: renewAtOf, // such as status.renewAt, or the zero time
	})
	if err != nil {
		panic(err)
	}
	err = ctrl.NewControllerManagedBy(mgr).For(&v1.Widget{}).WatchesRawSource(renewals).Complete(reconciler)
	if err != nil {
		panic(err)
	}
}

// A test steps through a day in an instant.
func ExampleNew_fakeClock() {
	clock := clocktesting.NewFakeClock(time.Now())
	opts := timers.Options[*v1.Widget]{Name: "backup", Schedule: timers.Every(24 * time.Hour), Clock: clock}

	backup, err := timers.New(mgr, &v1.Widget{}, backUp, opts)
	if err != nil {
		panic(err)
	}
	if err := mgr.Add(backup); err != nil {
		panic(err)
	}
	// Start the manager, create a Widget and wait for its first run. Then:
	clock.Step(24 * time.Hour)
}

func ExampleNewDaemon() {
	monitor, err := timers.NewDaemon(mgr, &corev1.Pod{}, func(ctx context.Context, pod *corev1.Pod) error {
		for {
			select {
			case <-ctx.Done():
				return context.Cause(ctx)
			case <-time.After(time.Second):
				ctrl.LoggerFrom(ctx).Info("Monitoring", "phase", timers.Latest(ctx, pod).Status.Phase)
			}
		}
	}, timers.DaemonOptions[*corev1.Pod]{Name: "monitor", Selector: labels.SelectorFromSet(labels.Set{"monitor": "true"})})
	if err != nil {
		panic(err)
	}
	if err := mgr.Add(monitor); err != nil {
		panic(err)
	}
}

func ExampleNewSource() {
	hourly, err := timers.NewSource(mgr, &v1.Widget{}, timers.Options[*v1.Widget]{
		Name: "resync", Schedule: timers.Every(time.Hour), Spread: time.Hour,
	})
	if err != nil {
		panic(err)
	}
	err = ctrl.NewControllerManagedBy(mgr).For(&v1.Widget{}).WatchesRawSource(hourly).Complete(reconciler)
	if err != nil {
		panic(err)
	}
}

// Berlin has no 02:30 on 29 March 2026.
func ExampleCron() {
	berlin, err := time.LoadLocation("Europe/Berlin")
	if err != nil {
		panic(err)
	}
	nightly, err := timers.Cron("30 2 * * *", berlin)
	if err != nil {
		panic(err)
	}

	slot := time.Date(2026, time.March, 28, 0, 0, 0, 0, berlin)
	for range 3 {
		slot = nightly.Next(slot)
		fmt.Println(slot.Format("2 Jan 15:04 MST"))
	}
	// Output:
	// 28 Mar 02:30 CET
	// 29 Mar 03:30 CEST
	// 30 Mar 02:30 CEST
}

// A reconciler beside a timer patches the status, since an update would conflict with the timer's writes.
func Example_besideAReconciler() {
	c := mgr.GetClient()
	reconciler = reconcile.Func(func(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
		widget := &v1.Widget{}
		if err := c.Get(ctx, req.NamespacedName, widget); err != nil {
			return ctrl.Result{}, client.IgnoreNotFound(err)
		}
		before := widget.DeepCopy()
		widget.Status.ObservedGeneration = widget.Generation
		return ctrl.Result{}, c.Status().Patch(ctx, widget, client.MergeFrom(before))
	})
}

func ExampleTickSource_Reconciler() {
	resync, err := timers.NewTickSource(mgr, &v1.Widget{}, timers.Options[*v1.Widget]{
		Name: "resync", Schedule: timers.Every(time.Hour), Controls: true,
	})
	if err != nil {
		panic(err)
	}
	err = ctrl.NewControllerManagedBy(mgr).For(&v1.Widget{}).WatchesRawSource(resync).Complete(resync.Reconciler(reconciler))
	if err != nil {
		panic(err)
	}
}

// The backups go with their Widget, also if that is deleted while the operator is down.
func ExampleOptions_onDelete() {
	deleteBackups := func(context.Context, *v1.Widget) error { return nil }
	backup, err := timers.New(mgr, &v1.Widget{}, backUp, timers.Options[*v1.Widget]{
		Name: "backup", Schedule: timers.Every(24 * time.Hour), Spread: 24 * time.Hour,
		Finalizer: "example.com/backup", OnDelete: deleteBackups,
	})
	if err != nil {
		panic(err)
	}
	if err := mgr.Add(backup); err != nil {
		panic(err)
	}
}

// These stand for OpenTelemetry's, which Tenure does not depend on.
var (
	tracer interface {
		Start(context.Context, string) (context.Context, span)
	}
	attribute struct{ String func(key, value string) any }
)

type span interface {
	SetAttributes(...any)
	RecordError(error)
	End()
}

func ExampleRunFrom_tracing() {
	traced := func(ctx context.Context, widget *v1.Widget) error {
		run := timers.RunFrom(ctx)
		ctx, span := tracer.Start(ctx, "backup")
		defer span.End()
		span.SetAttributes(attribute.String("run.id", run.ID), attribute.String("run.cause", string(run.Cause)))
		err := backUp(ctx, widget)
		span.RecordError(err)
		return err
	}
	_ = traced
}
