package peering_test

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	ctrlcluster "sigs.k8s.io/controller-runtime/pkg/cluster"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/peering"
)

// eventLog is a controller for ConfigMaps that records what its predicate and its reconciler are told.
type eventLog struct {
	mu    sync.Mutex
	lines []string
}

func (l *eventLog) add(words ...any) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lines = append(l.lines, fmt.Sprint(words...))
	return true
}

func (l *eventLog) all() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.lines)
}

func (l *eventLog) predicate() predicate.Predicate {
	value := func(obj client.Object) string { return obj.GetLabels()["value"] }
	return predicate.Funcs{
		CreateFunc: func(e event.CreateEvent) bool { return l.add("create ", e.Object.GetName(), "=", value(e.Object)) },
		UpdateFunc: func(e event.UpdateEvent) bool {
			return l.add("update ", e.ObjectNew.GetName(), " ", value(e.ObjectOld), "→", value(e.ObjectNew))
		},
		DeleteFunc: func(e event.DeleteEvent) bool { return l.add("delete ", e.Object.GetName()) },
	}
}

func (l *eventLog) Reconcile(_ context.Context, req reconcile.Request) (reconcile.Result, error) {
	l.add("reconcile ", req.Name)
	return reconcile.Result{}, nil
}

// configMapController sees only a spec's own ConfigMaps. The namespace cache keeps its record beside them.
func configMapController(mgr manager.Manager) *builder.Builder {
	own := predicate.NewPredicateFuncs(func(obj client.Object) bool { return labels.Set(obj.GetLabels()).Has("value") })
	return builder.ControllerManagedBy(mgr).Named("configmaps").WithEventFilter(own).For(&corev1.ConfigMap{})
}

func (l *eventLog) addTo(mgr manager.Manager) {
	Expect(configMapController(mgr).WithEventFilter(l.predicate()).Complete(l)).To(Succeed())
}

var _ = Describe("A controller's predicates and handlers", func() {
	var a *arena
	var log *eventLog
	typed := &corev1.ConfigMap{}
	BeforeEach(func(ctx SpecContext) {
		a, log = newArena(ctx), &eventLog{}
		Expect(a.user.Grant(ctx, a.grant(configMapRule))).To(Succeed())
		for _, name := range []string{"old", "doomed"} {
			Expect(cluster.Client().Create(ctx, a.configMap(name, "0"))).To(Succeed())
		}
	})
	// churn deletes one object, makes others come and go, and changes one twice.
	churn := func(ctx context.Context) {
		admin := cluster.Client()
		Expect(admin.Delete(ctx, a.configMap("doomed", ""))).To(Succeed())
		for i := range 3 {
			brief := a.configMap(fmt.Sprint("brief-", i), "")
			Expect(admin.Create(ctx, brief)).To(Succeed())
			Expect(admin.Delete(ctx, brief)).To(Succeed())
		}
		Expect(admin.Update(ctx, a.configMap("old", "1"))).To(Succeed())
		Expect(admin.Update(ctx, a.configMap("old", "2"))).To(Succeed())
	}
	// settled waits until a cache shows the churn, and then gives its handlers time to hear of it.
	settled := func(ctx context.Context, mgr manager.Manager, want []string) {
		GinkgoHelper()
		Eventually(a.cachedValue).WithArguments(ctx, mgr, typed, "old").Should(Equal("2"))
		Consistently(log.all).Should(Equal(want))
	}

	for name, kind := range map[string]managerKind{"stock": stockKind, "Tenure": tenureKind} {
		It("hear nothing on a standby, and then of each object once, on "+name, func(ctx SpecContext) {
			holder := a.lead("holder")
			opts := managerOptions(a.key)
			opts.RetryPeriod = new(200 * time.Millisecond)
			mgr := kind(a.user.Config(), opts)
			log.addTo(mgr)
			DeferCleanup(testkit.Run(mgr))
			Eventually(a.cachedValue).WithArguments(ctx, mgr, typed, "doomed").Should(Equal("0"))
			churn(ctx)
			settled(ctx, mgr, nil)

			Expect(holder.stop()).To(Succeed())
			Eventually(log.all).Should(Equal([]string{"create old=2", "reconcile old"}))
			Consistently(log.all).Should(HaveLen(2))
		})
	}

	for _, name := range []string{"the stock cache", "the namespace cache"} {
		It("hear after a pause what became of the objects that they knew, under "+name, func(ctx SpecContext) {
			low := a.lead("low", caches[name], with(func(mgr *peering.Manager) { log.addTo(mgr) }))
			Eventually(log.all).Should(HaveLen(4))
			before := log.all()
			high := a.lead("high", priority(1))
			churn(ctx)
			settled(ctx, low.mgr, before)

			Expect(high.stop()).To(Succeed())
			since := func() []string { return log.all()[len(before):] }
			Eventually(since).Should(ConsistOf("delete doomed", "update old 0→2", "create old=2", "reconcile doomed", "reconcile old"))
			Expect(since()[2]).To(Equal("create old=2"), "all events come before the first reconcile")
		})
	}

	It("are held back for a request type of the adopter's own too", func(ctx SpecContext) {
		holder := a.lead("holder")
		var calls atomic.Int32
		next := a.standBy("next", onTermEnd(peering.TermEndExit), with(func(mgr *peering.Manager) {
			byConfigMap := handler.TypedEnqueueRequestsFromMapFunc(func(_ context.Context, obj client.Object) []string {
				log.add("map ", obj.GetName())
				return []string{obj.GetName()}
			})
			Expect(builder.TypedControllerManagedBy[string](mgr).Named("custom").Watches(typed, byConfigMap).Complete(counting[string](&calls))).To(Succeed())
		}))
		churn(ctx)
		settled(ctx, next.mgr, nil)
		Expect(holder.stop()).To(Succeed())
		Eventually(calls.Load).Should(BeEquivalentTo(1))
		Expect(log.all()).To(Equal([]string{"map old"}))
	})

	blocked := func(until <-chan struct{}) option {
		return with(func(mgr *peering.Manager) {
			waits := predicate.NewPredicateFuncs(func(client.Object) bool { <-until; return true })
			Expect(configMapController(mgr).WithEventFilter(waits).Complete(log)).To(Succeed())
		})
	}

	It("hold up only their own controller, and not the term", func(ctx SpecContext) {
		a.createWidget(ctx, "w")
		holder := a.lead("holder")
		released, release := latch()
		defer release()
		next := a.standBy("next", blocked(released))
		Expect(holder.stop()).To(Succeed())
		Eventually(next.reconciled).Should(HaveKey("w"))
		Consistently(log.all).Should(BeEmpty())
		release()
		Eventually(log.all).Should(ConsistOf("reconcile old", "reconcile doomed"))
	})

	DescribeTable("stop the manager if they outlast the CacheSyncTimeout, as on a stock leader", func(warmup *bool, why string) {
		holder := a.lead("holder")
		released, release := latch()
		defer release()
		next := a.standBy("next", blocked(released), func(r *replica) {
			r.mgrOpts.Controller.CacheSyncTimeout, r.mgrOpts.Controller.EnableWarmup = 10*time.Second, warmup
		})
		Expect(holder.stop()).To(Succeed())
		Eventually(next.state).Should(Equal(peering.StateStopped))
		release()
		Expect(next.result()).To(MatchError(ContainSubstring(why)))
	},
		Entry("as their source starts", nil, "failed to wait for configmaps caches to sync"),
		Entry("as the objects are announced again", new(true), "event handlers of controller configmaps"),
	)

	DescribeTable("are not the only source of a later term's requests", func(other func(manager.Manager) source.Source, want string) {
		low := a.lead("low", onTermEnd(peering.TermEndPause), with(func(mgr *peering.Manager) {
			Expect(builder.ControllerManagedBy(mgr).Named("mixed").For(&testapi.Widget{}).WatchesRawSource(other(mgr)).Complete(log)).To(Succeed())
		}))
		count := func() int { return len(slices.DeleteFunc(log.all(), func(line string) bool { return line != want })) }
		Eventually(count).Should(Equal(1))
		Expect(a.lead("high", priority(1)).stop()).To(Succeed())
		Eventually(count).Should(Equal(2))
		Eventually(low.termNumbers).Should(HaveLen(2))
	},
		Entry("beside another cluster's cache", func(mgr manager.Manager) source.Source {
			other := must(ctrlcluster.New(a.user.Config(), func(o *ctrlcluster.Options) { o.Scheme, o.Cache = scheme, managerOptions(a.key).Cache }))
			Expect(mgr.Add(other)).To(Succeed())
			return source.Kind(other.GetCache(), typed, &handler.TypedEnqueueRequestForObject[*corev1.ConfigMap]{})
		}, "reconcile old"),
		Entry("beside a function that adds one request", func(manager.Manager) source.Source {
			return source.Func(func(_ context.Context, queue workqueue.TypedRateLimitingInterface[reconcile.Request]) error {
				queue.Add(reconcile.Request{NamespacedName: types.NamespacedName{Name: "singleton"}})
				return nil
			})
		}, "reconcile singleton"),
	)

	It("hear of every object, also past the number at which workers start early", func(ctx SpecContext) {
		const objects = 300
		for i := range objects - 2 {
			Expect(cluster.Client().Create(ctx, a.configMap(fmt.Sprint(i), ""))).To(Succeed())
		}
		holder := a.lead("holder")
		next := a.standBy("next", with(func(mgr *peering.Manager) {
			Expect(configMapController(mgr).WithEventFilter(predicate.GenerationChangedPredicate{}).Complete(log)).To(Succeed())
		}))
		Eventually(next.ReadinessCheck()).WithArguments((*http.Request)(nil)).Should(Succeed())
		Expect(holder.stop()).To(Succeed())
		Eventually(log.all).Should(HaveLen(objects))
		Expect(slices.Compact(slices.Sorted(slices.Values(log.all())))).To(HaveLen(objects))
	})
})
