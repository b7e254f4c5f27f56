package timerstest_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/onsi/gomega"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clocktesting "k8s.io/utils/clock/testing"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	v1 "github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/pkg/timers"
	"github.com/tenure-operator/tenure/pkg/timers/timerstest"
)

type options = timers.Options[*v1.Widget]

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func named(name string) *v1.Widget {
	return &v1.Widget{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name}}
}

func withObjects(objects ...client.Object) *fake.ClientBuilder {
	return fake.NewClientBuilder().WithScheme(scheme).WithObjects(objects...)
}

func start(t *testing.T, mgr manager.Manager, runnables ...manager.Runnable) {
	g, stopped := NewWithT(t), make(chan error, 1)
	for _, r := range runnables {
		g.Expect(mgr.Add(r)).To(Succeed())
	}
	go func() { stopped <- mgr.Start(t.Context()) }()
	t.Cleanup(func() { g.Expect(<-stopped).To(Succeed()) })
}

func stored(c client.Client, name string) (*v1.Widget, error) {
	widget := named(name)
	return widget, c.Get(context.Background(), client.ObjectKeyFromObject(widget), widget)
}

// report changes a field and a list, which take different kinds of patch.
func report(_ context.Context, widget *v1.Widget) error {
	widget.Status.Count++
	meta.SetStatusCondition(&widget.Status.Conditions, metav1.Condition{Type: "Ready", Status: "True", Reason: fmt.Sprint("Run", widget.Status.Count)})
	return nil
}

func TestAWholeLifeOnTheFakeClient(t *testing.T) {
	for name, builder := range map[string]*fake.ClientBuilder{
		"with a status subresource": withObjects(named("old")).WithStatusSubresource(&v1.Widget{}),
		"with none":                 withObjects(named("old")),
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				g, c := NewWithT(t), builder.Build()
				mgr := must(timerstest.NewManager(c))
				var cleanUps atomic.Int32
				timer := must(timers.New(mgr, &v1.Widget{}, report, options{
					Name: "report", Schedule: must(timers.Cron("30 * * * *", time.UTC)), PatchStatus: true, Controls: true,
					Finalizer: "example.com/report",
					OnDelete: func(context.Context, *v1.Widget) error {
						if cleanUps.Add(1) == 1 {
							return errBroken
						}
						return nil
					},
				}))
				start(t, mgr, timer)
				time.Sleep(time.Hour)
				g.Expect(c.Create(t.Context(), named("new"))).To(Succeed())
				time.Sleep(time.Hour)
				g.Expect(stored(c, "new")).To(HaveField("Status.Count", BeEquivalentTo(1)))
				old := must(stored(c, "old"))
				g.Expect(old.Status.Conditions).To(HaveExactElements(HaveField("Reason", "Run2")))

				old.Annotations = map[string]string{timers.PausedAnnotation: "true", timers.RunNowAnnotation: "now"}
				g.Expect(c.Update(t.Context(), old)).To(Succeed())
				time.Sleep(2 * time.Hour)
				g.Expect(stored(c, "old")).To(And(
					HaveField("Status.Count", BeEquivalentTo(3)), HaveField("Annotations", ContainElement(ContainSubstring("Succeeded")))))

				g.Expect(c.Delete(t.Context(), old)).To(Succeed())
				time.Sleep(time.Minute)
				_, err := stored(c, "old")
				g.Expect(err).To(MatchError(apierrors.IsNotFound, "IsNotFound"))
				g.Expect(cleanUps.Load()).To(BeEquivalentTo(2))
				g.Expect(stored(c, "new")).To(HaveField("Status.Count", BeEquivalentTo(3)))
			})
		})
	}
}

func TestTheCausesAfterAPauseAndADeletion(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		paused := named("a")
		paused.Annotations = map[string]string{timers.PausedAnnotation: "true"}
		g, c, causes := NewWithT(t), withObjects(paused).Build(), make(chan timers.Cause, 10)
		note := func(ctx context.Context, _ *v1.Widget) error {
			causes <- timers.RunFrom(ctx).Cause
			return nil
		}
		mgr := must(timerstest.NewManager(c))
		start(t, mgr, must(timers.New(mgr, &v1.Widget{}, note, options{
			Name: "note", Schedule: must(timers.Cron("30 * * * *", time.UTC)), Controls: true, Finalizer: "example.com/note", OnDelete: note,
		})))
		time.Sleep(time.Hour)
		unpaused := must(stored(c, "a"))
		unpaused.Annotations = nil
		g.Expect(c.Update(t.Context(), unpaused)).To(Succeed())
		g.Expect(<-causes).To(Equal(timers.CauseCatchUp))
		g.Expect(<-causes).To(Equal(timers.CauseSlot))
		g.Expect(c.Delete(t.Context(), unpaused)).To(Succeed())
		g.Expect(<-causes).To(Equal(timers.CauseDeletion))
	})
}

func TestAnInjectedClockOutsideABubble(t *testing.T) {
	g, c, clock := NewWithT(t), withObjects(named("a")).Build(), clocktesting.NewFakeClock(time.Now())
	mgr := must(timerstest.NewManager(c))
	start(t, mgr, must(timers.New(mgr, &v1.Widget{}, report, options{
		Name: "report", Schedule: timers.Every(24 * time.Hour), PatchStatus: true, Clock: clock,
	})))
	for day := range 3 {
		g.Eventually(stored, time.Minute).WithArguments(c, "a").Should(HaveField("Status.Count", BeEquivalentTo(day+1)))
		clock.Step(24 * time.Hour)
	}
}

func TestEveryRepresentationSeesManyNewObjects(t *testing.T) {
	generic, partial := &unstructured.Unstructured{}, &metav1.PartialObjectMetadata{}
	generic.SetGroupVersionKind(v1.GroupVersion.WithKind("Widget"))
	partial.SetGroupVersionKind(v1.GroupVersion.WithKind("Widget"))
	for _, kind := range []client.Object{&v1.Widget{}, generic, partial} {
		synctest.Test(t, func(t *testing.T) {
			g, c := NewWithT(t), withObjects(named("first")).Build()
			mgr := must(timerstest.NewManager(c))
			var runs atomic.Int32
			start(t, mgr, must(timers.New(mgr, kind, func(context.Context, client.Object) error {
				runs.Add(1)
				return nil
			}, timers.Options[client.Object]{Name: "count", Schedule: timers.Every(time.Hour)})))
			time.Sleep(time.Second)
			for i := range 20 {
				g.Expect(c.Create(t.Context(), named(fmt.Sprint(i)))).To(Succeed())
			}
			time.Sleep(time.Minute)
			g.Expect(runs.Load()).To(BeEquivalentTo(21), "%T", kind)
		})
	}
}

func TestASourceTicksAController(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := NewWithT(t)
		mgr := must(timerstest.NewManager(withObjects(named("a")).Build()))
		source := must(timers.NewTickSource(mgr, &v1.Widget{}, options{Name: "resync", Schedule: must(timers.Cron("0 1 * * *", time.UTC))}))
		causes := make(chan timers.Cause, 10)
		reconciler := reconcile.Func(func(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
			cause := timers.RunFrom(ctx).Cause
			causes <- cause
			if cause == timers.CauseSlot {
				return reconcile.Result{}, errBroken
			}
			return reconcile.Result{}, nil
		})
		g.Expect(ctrl.NewControllerManagedBy(mgr).For(&v1.Widget{}).WatchesRawSource(source).Complete(source.Reconciler(reconciler))).To(Succeed())
		start(t, mgr)
		time.Sleep(time.Hour + time.Minute)
		g.Expect(causes).To(HaveLen(3))
		g.Expect([]timers.Cause{<-causes, <-causes, <-causes}).To(Equal([]timers.Cause{"", timers.CauseSlot, timers.CauseRetry}))
	})
}
