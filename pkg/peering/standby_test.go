package peering_test

import (
	"context"
	"sync/atomic"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/peering"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
	"github.com/tenure-operator/tenure/pkg/timers"
)

type requestQueue = workqueue.TypedRateLimitingInterface[reconcile.Request]

var _ = Describe("A standby", func() {
	var a *arena
	BeforeEach(func(ctx SpecContext) {
		a = newArena(ctx)
		Expect(a.user.Grant(ctx, a.grant(configMapRule))).To(Succeed())
		Expect(cluster.Client().Create(ctx, a.configMap("c", ""))).To(Succeed())
	})
	newTimer := func(mgr manager.Manager, runs *atomic.Int32) manager.Runnable {
		return must(timers.New(mgr, &corev1.ConfigMap{}, func(context.Context, *corev1.ConfigMap) error { runs.Add(1); return nil },
			timers.Options[*corev1.ConfigMap]{Name: "tick", Schedule: timers.Every(time.Hour)}))
	}

	It("does not cache a timer's kind if warm-up is off", func() {
		holder := a.lead("holder")
		var runs atomic.Int32
		next := a.standBy("next", proxied, func(r *replica) { r.mgrOpts.Controller.EnableWarmup = new(false) },
			with(func(mgr *peering.Manager) { Expect(mgr.Add(newTimer(mgr, &runs))).To(Succeed()) }))
		Consistently(next.proxy.Count).WithArguments(configMapWatches).Should(BeZero())
		Expect(holder.stop()).To(Succeed())
		Eventually(runs.Load).ShouldNot(BeZero())
	})

	It("does not cache a timer's kind under the built-in election", func() {
		holder := a.lead("holder")
		proxy := must(cluster.NewProxy(a.user.Config()))
		DeferCleanup(proxy.Close)
		opts := managerOptions(a.key)
		opts.RetryPeriod = new(100 * time.Millisecond)
		mgr := must(manager.New(proxy.Config(), opts))
		var runs atomic.Int32
		Expect(mgr.Add(newTimer(mgr, &runs))).To(Succeed())
		DeferCleanup(testkit.Run(mgr))
		Consistently(proxy.Count, time.Second).WithArguments(configMapWatches).Should(BeZero())
		Expect(holder.stop()).To(Succeed())
		Eventually(runs.Load).ShouldNot(BeZero())
	})

	DescribeTable("fills the informers that its controllers watch, and starts a source only if it is told to", func(warmup *bool, watches, starts int) {
		holder := a.lead("holder")
		var started atomic.Int32
		next := a.standBy("next", byDefault, proxied, func(r *replica) { r.mgrOpts.Controller.EnableWarmup = warmup }, with(func(mgr *peering.Manager) {
			Expect(builder.ControllerManagedBy(mgr).For(&corev1.ConfigMap{}).WatchesRawSource(source.Func(func(context.Context, requestQueue) error {
				started.Add(1)
				return nil
			})).Complete(counting[reconcile.Request](new(atomic.Int32)))).To(Succeed())
		}))
		Consistently(next.proxy.Open).WithArguments(configMapWatches).Should(Equal(watches))
		Expect(started.Load()).To(BeEquivalentTo(starts))
		Expect(holder.stop()).To(Succeed())
		Eventually(started.Load).Should(BeEquivalentTo(1))
	}, Entry("by default", nil, 1, 0), Entry("with EnableWarmup", new(true), 1, 1), Entry("with EnableWarmup off", new(false), 0, 0))

	It("is ready although a kind is not installed, which its leader may be about to do", func() {
		a.lead("holder")
		missing := &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: "example.com/v1", Kind: "Missing"}}
		next := a.standBy("next", byDefault, with(func(mgr *peering.Manager) {
			Expect(builder.ControllerManagedBy(mgr).For(missing).Complete(counting[reconcile.Request](new(atomic.Int32)))).To(Succeed())
		}))
		Expect(next.ReadinessCheck()(nil)).To(Succeed())
	})

	Describe("with a cache that cannot be seen into", func() {
		opaque := func(r *replica) {
			r.mgrOpts.NewCache = func(cfg *rest.Config, opts cache.Options) (cache.Cache, error) {
				return cache.New(cfg, cache.Options{Scheme: scheme, DefaultNamespaces: opts.DefaultNamespaces})
			}
		}

		It("stays cold until its term", func(ctx SpecContext) {
			holder := a.lead("holder")
			next := a.standBy("next", byDefault, proxied, opaque, func(r *replica) { r.mgrOpts.Controller.EnableWarmup = new(true) })
			a.createWidget(ctx, "w")
			Consistently(next.proxy.Count).WithArguments(tenuretest.Match{Path: "/widgets"}).Should(BeZero())
			Expect(next.logged()).To(ContainSubstring("keeps its cache cold"))
			Expect(holder.stop()).To(Succeed())
			Eventually(next.reconciled).Should(HaveKey("w"))
		})

		DescribeTable("is refused", func(opts peering.Options) {
			r := &replica{mgrOpts: managerOptions(a.key)}
			opaque(r)
			Expect(peering.NewManager(a.user.Config(), r.mgrOpts, opts)).Error().To(MatchError(ContainSubstring("drops cache.Options.NewInformer")))
		}, Entry("with TermEndPause", peering.Options{OnTermEnd: peering.TermEndPause}), Entry("with shards", peering.Options{Shards: 2}))
	})

	DescribeTable("stops with the fix if NewInformer fills a store behind its back", func(end peering.TermEnd, fix string) {
		a.lead("holder")
		own := must(client.NewWithWatch(a.user.Config(), client.Options{Scheme: scheme}))
		inArena := func(opts metav1.ListOptions) client.ListOption {
			return &client.ListOptions{Namespace: a.key.Namespace, Raw: &opts}
		}
		next := a.start("next", onTermEnd(end), func(r *replica) {
			r.mgrOpts.Cache.NewInformer = func(_ toolscache.ListerWatcher, obj runtime.Object, resync time.Duration, indexers toolscache.Indexers) toolscache.SharedIndexInformer {
				return toolscache.NewSharedIndexInformer(&toolscache.ListWatch{
					ListWithContextFunc: func(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
						list := &testapi.WidgetList{}
						return list, own.List(ctx, list, inArena(opts))
					},
					WatchFuncWithContext: func(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
						return own.Watch(ctx, &testapi.WidgetList{}, inArena(opts))
					},
				}, obj, resync, indexers)
			}
		})
		Expect(next.result()).To(MatchError(HaveSuffix(fix)))
	}, Entry("by default", peering.TermEnd(""), "EnableWarmup to false"), Entry("under TermEndPause", peering.TermEndPause, "wrap the one that it is given"))
})
