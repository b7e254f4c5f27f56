package peering_test

import (
	"context"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/nsselector"
	"github.com/tenure-operator/tenure/pkg/peering"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
	"github.com/tenure-operator/tenure/pkg/timers"
)

var (
	configMapRule    = testkit.Rule(corev1.Resource("configmaps"), "get", "list", "watch", "create", "patch", "delete")
	configMapWatches = tenuretest.Match{Verbs: []string{"watch"}, Path: "/configmaps"}
	configMapLists   = tenuretest.Match{Verbs: []string{"list"}, Path: "/configmaps"}
	widgetWatches    = tenuretest.Match{Verbs: []string{"watch"}, Path: "/widgets"}
	widgetLists      = tenuretest.Match{Verbs: []string{"list"}, Path: "/widgets"}
	shown            = labels.Set{"shown": "yes"}
)

// configMap has a value in its labels, so that every form of it shows that.
func (a *arena) configMap(name, value string) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: a.key.Namespace, Name: name, Labels: labels.Merge(shown, labels.Set{"value": value})}}
}

// change is a write, and the value that a fresh cache then has for the ConfigMap that it names.
type change struct {
	name, want string
	do         func(context.Context, client.Client, *arena) error
}

func relabel(patch string) func(context.Context, client.Client, *arena) error {
	return func(ctx context.Context, c client.Client, a *arena) error {
		return c.Patch(ctx, a.configMap("old", ""), client.RawPatch(types.MergePatchType, []byte(`{"metadata":{"labels":`+patch+`}}`)))
	}
}

var (
	creation = change{"new", "1", func(ctx context.Context, c client.Client, a *arena) error {
		return c.Create(ctx, a.configMap("new", "1"))
	}}
	update   = change{"old", "1", relabel(`{"value":"1"}`)}
	deletion = change{"old", "absent", func(ctx context.Context, c client.Client, a *arena) error {
		return c.Delete(ctx, a.configMap("old", ""))
	}}
	changes = map[string]change{"create": creation, "update": update, "delete": deletion}
)

// caches are the ways in which an adopter may set the manager's cache up.
var caches = map[string]option{
	"the stock cache": func(*replica) {},
	"a filtered cache": func(r *replica) {
		r.mgrOpts.Cache.ByObject = map[client.Object]cache.ByObject{&corev1.ConfigMap{}: {Label: shown.AsSelector()}}
	},
	"a cache that strips versions": func(r *replica) {
		r.mgrOpts.Cache.DefaultTransform = func(obj any) (any, error) {
			obj.(client.Object).SetResourceVersion("")
			return obj, nil
		}
	},
	"the namespace cache": func(r *replica) {
		r.mgrOpts.Cache.DefaultNamespaces = nil
		r.mgrOpts.NewCache = must(nsselector.New(nsselector.Options{Patterns: []string{r.arena.key.Namespace}})).NewCache
	},
	"an adopter's wrapper": func(r *replica) {
		r.mgrOpts.Cache.NewInformer = toolscache.NewSharedIndexInformer
		r.mgrOpts.NewCache = func(cfg *rest.Config, opts cache.Options) (cache.Cache, error) {
			return struct{ cache.Cache }{must(cache.New(cfg, opts))}, nil
		}
	},
	"a NewInformer that filters": func(r *replica) {
		r.mgrOpts.Cache.NewInformer = testkit.FilteringInformer(func(obj client.Object) bool { return obj.GetName() != "hidden" })
	},
}

// reader is a replica that only reads ConfigMaps, and records what its first reconcile found.
type reader struct {
	*replica
	first chan string
}

func (a *arena) startReader(name string, form client.Object, target string, options ...option) *reader {
	GinkgoHelper()
	r := &reader{first: make(chan string, 1)}
	r.replica = a.start(name, append(options, proxied, func(own *replica) {
		own.setup = func(mgr *peering.Manager) { must(mgr.GetCache().GetInformer(context.Background(), form)) }
		own.onReconcile = func(ctx context.Context) {
			select {
			case r.first <- a.cachedValue(ctx, own.mgr, form, target):
			default:
			}
		}
	})...)
	Eventually(r.ReadinessCheck()).WithArguments((*http.Request)(nil)).Should(Succeed())
	Eventually(r.proxy.Open).WithArguments(configMapWatches).ShouldNot(BeZero())
	return r
}

func (a *arena) cachedValue(ctx context.Context, mgr manager.Manager, form client.Object, name string) string {
	obj := form.DeepCopyObject().(client.Object)
	switch err := mgr.GetCache().Get(ctx, types.NamespacedName{Namespace: a.key.Namespace, Name: name}, obj); {
	case apierrors.IsNotFound(err):
		return "absent"
	case err != nil:
		return err.Error()
	}
	return obj.GetLabels()["value"]
}

var _ = Describe("A new term", func() {
	var a *arena
	typed := &corev1.ConfigMap{}
	BeforeEach(func(ctx SpecContext) {
		a = newArena(ctx)
		Expect(a.user.Grant(ctx, a.grant(configMapRule))).To(Succeed())
		a.createWidget(ctx, "w")
		Expect(cluster.Client().Create(ctx, a.configMap("old", "0"))).To(Succeed())
		Expect(cluster.Client().Create(ctx, a.configMap("hidden", "0"))).To(Succeed())
	})

	// succeed holds the successor's watch back from before the change until well after it has the lock.
	succeed := func(ctx context.Context, next *reader, form client.Object, c change, writer client.Client, handOver func()) {
		GinkgoHelper()
		lag := next.proxy.Stall(configMapWatches)
		Expect(c.do(ctx, writer, a)).To(Succeed())
		handOver()
		Eventually(a.holder).Should(Equal(next.name))
		Consistently(a.cachedValue, 200*time.Millisecond).WithArguments(ctx, next.mgr, form, c.name).ShouldNot(Equal(c.want))
		lag.Heal()
		Eventually(next.first).Should(Receive(Equal(c.want)))
	}
	// lead returns a holder whose own cache does not show what it writes.
	lead := func(form client.Object, options ...option) *reader {
		GinkgoHelper()
		holder := a.startReader("holder", form, "old", options...)
		Eventually(holder.first).Should(Receive())
		holder.proxy.Stall(configMapWatches)
		return holder
	}
	stop := func(r *reader) func() { return func() { Expect(r.stop()).To(Succeed()) } }

	for verb, c := range changes {
		Describe("sees the predecessor's "+verb, func() {
			for name, withCache := range caches {
				It("after a stop, under "+name, func(ctx SpecContext) {
					holder := lead(typed, withCache)
					succeed(ctx, a.startReader("next", typed, c.name, withCache), typed, c, holder.mgr.GetClient(), stop(holder))
				})
			}

			It("after a pre-emption", func(ctx SpecContext) {
				holder := lead(typed)
				ready, turnReady := latch()
				defer turnReady()
				next := a.startReader("next", typed, c.name, priority(1), func(r *replica) {
					r.mgrOpts.NewCache = func(cfg *rest.Config, opts cache.Options) (cache.Cache, error) {
						serving := new(atomic.Bool)
						go func() { <-ready; serving.Store(true) }()
						return moodyCache{must(cache.New(cfg, opts)), serving}, nil
					}
				})
				succeed(ctx, next, typed, c, holder.mgr.GetClient(), turnReady)
			})

			It("after a crash", func(ctx SpecContext) {
				holder := lead(typed, short)
				succeed(ctx, a.startReader("next", typed, c.name), typed, c, holder.mgr.GetClient(), func() { holder.proxy.Blackhole() })
			})

			It("after a stock leader that followed a peer", func(ctx SpecContext) {
				Expect(lead(typed).stop()).To(Succeed())
				stock, stopStock := a.startStock("stock")
				Eventually(stock.Elected()).Should(BeClosed())
				succeed(ctx, a.startReader("next", typed, c.name), typed, c, stock.GetClient(), func() { Expect(stopStock()).To(Succeed()) })
			})
		})
	}

	It("sees an object leave a filtered cache", func(ctx SpecContext) {
		filtered := caches["a filtered cache"]
		holder := lead(typed, filtered)
		succeed(ctx, a.startReader("next", typed, "old", filtered), typed, change{"old", "absent", relabel(`{"shown":null}`)}, holder.mgr.GetClient(), stop(holder))
	})

	for _, name := range []string{"the stock cache", "an adopter's wrapper"} {
		DescribeTable("sees an update under "+name, func(ctx SpecContext, form client.Object) {
			form.GetObjectKind().SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("ConfigMap"))
			holder := lead(form, caches[name])
			next := a.startReader("next", form, "old", caches[name])
			succeed(ctx, next, form, update, holder.mgr.GetClient(), stop(holder))
			Eventually(next.proxy.Open).WithArguments(configMapWatches).Should(Equal(1), "checking starts no informer of another form")
		}, Entry("to unstructured objects", &unstructured.Unstructured{}), Entry("to metadata", &metav1.PartialObjectMetadata{}))
	}

	DescribeTable("sees what another writer did, if the predecessor knew of it", func(ctx SpecContext, c change, learn func(context.Context, *reader) error) {
		holder := lead(typed)
		next := a.startReader("next", typed, c.name)
		succeed(ctx, next, typed, c, cluster.Client(), func() {
			Expect(client.IgnoreNotFound(learn(ctx, holder))).To(Succeed())
			stop(holder)()
		})
	},
		Entry("from its cache", deletion, func(ctx context.Context, holder *reader) error {
			holder.proxy.Heal()
			Eventually(a.cachedValue).WithArguments(ctx, holder.mgr, typed, "old").Should(Equal("absent"))
			return nil
		}),
		Entry("from a live get", update, func(ctx context.Context, holder *reader) error {
			return holder.mgr.GetAPIReader().Get(ctx, client.ObjectKeyFromObject(a.configMap("old", "")), &corev1.ConfigMap{})
		}),
		Entry("from a live get that found nothing", deletion, func(ctx context.Context, holder *reader) error {
			return holder.mgr.GetAPIReader().Get(ctx, client.ObjectKeyFromObject(a.configMap("old", "")), &corev1.ConfigMap{})
		}),
		Entry("from a live list that lacked it", deletion, func(ctx context.Context, holder *reader) error {
			return holder.mgr.GetAPIReader().List(ctx, &corev1.ConfigMapList{}, client.InNamespace(a.key.Namespace))
		}),
		Entry("from a delete that found nothing", deletion, func(ctx context.Context, holder *reader) error {
			return deletion.do(ctx, holder.mgr.GetClient(), a)
		}),
		Entry("from a create that found it there", creation, func(ctx context.Context, holder *reader) error {
			return client.IgnoreAlreadyExists(creation.do(ctx, holder.mgr.GetClient(), a))
		}),
		Entry("from a clientset's list", creation, func(ctx context.Context, holder *reader) error {
			_, err := kubernetes.NewForConfigOrDie(holder.mgr.GetConfig()).CoreV1().ConfigMaps(a.key.Namespace).List(ctx, metav1.ListOptions{})
			return err
		}),
	)

	It("sees a write by a client that the predecessor knows nothing of", func(ctx SpecContext) {
		holder := lead(typed)
		next := a.startReader("next", typed, "old")
		succeed(ctx, next, typed, update, cluster.Client(), stop(holder))
	})

	It("catches up with a cache that has no versions, if that moves past the list", func(ctx SpecContext) {
		holder := a.lead("holder")
		next := a.startReader("next", typed, "old", caches["a cache that strips versions"])
		lag := next.proxy.Stall(configMapWatches)
		Expect(creation.do(ctx, cluster.Client(), a)).To(Succeed())
		Expect(holder.stop()).To(Succeed())
		Eventually(next.Status).Should(HaveField("Reason", ContainSubstring("is behind")))
		Expect(cluster.Client().Delete(ctx, a.configMap("new", ""))).To(Succeed())
		lag.Heal()
		Eventually(next.first).Should(Receive(Equal("0")))
	})

	It("stops the manager, as a stock leader does, if a watched kind cannot catch up within the CacheSyncTimeout", func(ctx SpecContext) {
		only := a.lead("only", short, proxied, func(r *replica) { r.mgrOpts.Controller.CacheSyncTimeout = 10 * time.Second })
		Eventually(only.reconciled).Should(HaveKey("w"))
		fault := only.proxy.Fail(tenuretest.Match{Path: "/widgets"}, http.StatusForbidden)
		Expect(peering.Freeze(ctx, a.user.Config(), a.key, peering.FreezeOptions{Duration: time.Hour})).To(Succeed())
		Expect(peering.Resume(ctx, a.user.Config(), a.key)).To(Succeed())
		Expect(only.result()).To(MatchError(And(ContainSubstring("CacheSyncTimeout"), ContainSubstring("cannot list Widget"))))
		Expect(fault.Hits()).NotTo(BeZero())
		Expect(only.termNumbers()).To(HaveLen(1))
	})

	for _, name := range []string{"the stock cache", "the namespace cache"} {
		It("is not held up by a kind that was only read and is now forbidden, and serves nothing stale of it, under "+name, func(ctx SpecContext) {
			holder := a.lead("holder")
			next := a.standBy("next", byDefault, caches[name])
			Expect(a.cachedValue(ctx, next.mgr, typed, "old")).To(Equal("0"))
			Expect(a.user.Revoke(ctx, a.grant(configMapRule))).To(Succeed())
			Expect(holder.stop()).To(Succeed())
			Eventually(next.reconciled).Should(HaveKey("w"))
			Expect(next.logged()).NotTo(ContainSubstring("gives up the lock"))
			brief, cancel := context.WithTimeout(ctx, 200*time.Millisecond)
			defer cancel()
			Expect(a.cachedValue(brief, next.mgr, typed, "old")).NotTo(BeElementOf("0", "absent"))

			Expect(update.do(ctx, cluster.Client(), a)).To(Succeed())
			Expect(a.user.Grant(ctx, a.grant(configMapRule))).To(Succeed())
			Eventually(a.cachedValue).WithArguments(ctx, next.mgr, typed, "old").Should(Equal("1"))
		})
	}

	It("sees an update to a kind that it may list but not watch", func(ctx SpecContext) {
		Expect(a.user.Revoke(ctx, a.grant(configMapRule))).To(Succeed())
		Expect(a.user.Grant(ctx, a.grant(testkit.Rule(corev1.Resource("configmaps"), "list")))).To(Succeed())
		holder := a.lead("holder")
		first := make(chan string, 1)
		next := a.standBy("next", byDefault, proxied, func(r *replica) {
			r.onReconcile = func(ctx context.Context) { first <- a.cachedValue(ctx, r.mgr, typed, "old") }
		})
		Expect(a.cachedValue(ctx, next.mgr, typed, "old")).To(Equal("0"))
		Eventually(next.proxy.Answered).WithArguments(configMapWatches, http.StatusForbidden).Should(BeNumerically(">=", 2))
		Expect(update.do(ctx, cluster.Client(), a)).To(Succeed())
		Expect(holder.stop()).To(Succeed())
		Eventually(first).Should(Receive(Equal("1")))
		Expect(next.logged()).NotTo(ContainSubstring("gives up the lock"))
	})

	for _, name := range []string{"the stock cache", "the namespace cache"} {
		It("never hears of an object that came and went while its watch was behind, under "+name, func(ctx SpecContext) {
			holder := a.lead("holder")
			next := a.standBy("next", byDefault, proxied, caches[name])
			lag := next.proxy.Stall(widgetWatches)
			a.createWidget(ctx, "order")
			Eventually(holder.reconciled).Should(HaveKey("order"))
			Expect(cluster.Client().Delete(ctx, a.widget("order"))).To(Succeed())
			Expect(holder.stop()).To(Succeed())
			Eventually(next.reconciled).Should(HaveKey("w"))
			Expect(lag.Hits()).NotTo(BeZero())
			lag.Heal()
			a.createWidget(ctx, "last")
			Eventually(next.reconciled).Should(HaveKey("last"))
			Expect(next.reconciled()).NotTo(HaveKey("order"))
		})
	}

	It("sees a write whose reply the predecessor lost", func(ctx SpecContext) {
		holder := lead(typed)
		lost := holder.proxy.DropReply(tenuretest.Match{Verbs: []string{"patch"}, Path: "/configmaps"})
		succeed(ctx, a.startReader("next", typed, "old"), typed, change{"old", "1", func(ctx context.Context, c client.Client, a *arena) error {
			Expect(update.do(ctx, c, a)).NotTo(Succeed())
			return nil
		}}, holder.mgr.GetClient(), stop(holder))
		Expect(lost.Hits()).To(Equal(1))
	})

	for _, name := range []string{"the stock cache", "a filtered cache", "the namespace cache"} {
		It("lists no whole objects if its watches have caught up, there and back, under "+name, func(ctx SpecContext) {
			low := a.startReader("low", typed, "old", caches[name])
			Eventually(low.first).Should(Receive())
			Expect(update.do(ctx, low.mgr.GetClient(), a)).To(Succeed())
			Eventually(a.cachedValue).WithArguments(ctx, low.mgr, typed, "old").Should(Equal("1"))
			wholeLists := func() int {
				all := low.proxy.Count(configMapLists) + low.proxy.Count(widgetLists) + low.proxy.Count(tenuretest.Match{Path: "sendInitialEvents"})
				return all - low.proxy.Count(tenuretest.Match{Path: "limit=32"})
			}
			before := wholeLists()

			high := a.startReader("high", typed, "old", caches[name], priority(1))
			Eventually(high.first).Should(Receive(Equal("1")))
			Expect(high.stop()).To(Succeed())
			Eventually(low.first).Should(Receive(Equal("1")))
			Expect(wholeLists()).To(Equal(before))
			Expect(a.metric("catch_up_duration_seconds")).To(Equal(3.0))
		})
	}

	It("lists each kind once, and shows the wait", func(ctx SpecContext) {
		holder := lead(typed)
		next := a.startReader("next", typed, "old")
		lag := next.proxy.Stall(configMapWatches)
		Expect(deletion.do(ctx, holder.mgr.GetClient(), a)).To(Succeed())
		stop(holder)()

		Eventually(next.Status).Should(And(HaveField("State", peering.StateCatchingUp), HaveField("Reason", "the watch of ConfigMap is behind")))
		Expect(a.metric("state", "state", "CatchingUp")).To(Equal(1.0))
		Expect(next.Active()).To(BeFalse())
		Expect(next.termNumbers()).To(BeEmpty())
		Expect(next.mgr.Elected()).NotTo(BeClosed())
		lag.Heal()
		Eventually(next.Active).Should(BeTrue())
		Expect([]int{next.proxy.Count(configMapLists), next.proxy.Count(widgetLists)}).To(Equal([]int{1, 1}))
	})

	It("replaces a watch that has died", func(ctx SpecContext) {
		holder := lead(typed)
		next := a.startReader("next", typed, "old", func(r *replica) { r.opts.LeaseDuration = 9 * time.Second })
		dead := next.proxy.Stall(tenuretest.Match{Verbs: configMapWatches.Verbs, Path: configMapWatches.Path, Times: 1})
		Expect(update.do(ctx, holder.mgr.GetClient(), a)).To(Succeed())
		stop(holder)()
		Eventually(next.first).Should(Receive(Equal("1")))
		Expect(dead.Hits()).To(Equal(1))
	})

	DescribeTable("does no work, says why and leaves the lock to a lower priority, if a kind that it has worked on is out of reach", func(code int) {
		stuck := a.lead("stuck", priority(1), short, proxied)
		Eventually(stuck.reconciled).Should(HaveKey("w"))
		holder := a.lead("holder", priority(2))
		spare := a.standBy("spare")
		stuck.proxy.Fail(tenuretest.Match{Path: "/widgets"}, code)
		Expect(holder.stop()).To(Succeed())

		Eventually(spare.reconciled).Should(HaveKey("w"))
		Expect(stuck.Status()).To(HaveField("Reason", And(ContainSubstring("cannot catch up"), ContainSubstring("cannot list Widget"))))
		Expect(apierrors.IsForbidden(stuck.Status().LastError)).To(Equal(code == http.StatusForbidden))
		Expect(stuck.logged()).To(ContainSubstring("gives up the lock"))
		Expect(a.metric("errors_total", "source", "catch_up")).NotTo(BeZero())
		Consistently(stuck.termNumbers).Should(HaveLen(1))

		stuck.proxy.Heal()
		Eventually(stuck.termNumbers).Should(HaveLen(2))
	}, Entry("because the server fails", http.StatusServiceUnavailable), Entry("because it may not list", http.StatusForbidden))

	It("is not held up by a kind that has never synced", func(ctx SpecContext) {
		holder := a.lead("holder", short)
		next := a.standBy("next", func(r *replica) {
			// With DefaultNamespaces, an informer that never syncs leaks a goroutine.
			r.mgrOpts.Cache = cache.Options{ByObject: map[client.Object]cache.ByObject{&testapi.Widget{}: {Namespaces: r.mgrOpts.Cache.DefaultNamespaces}}}
		})
		must(next.mgr.GetCache().GetInformer(ctx, &corev1.Secret{}, cache.BlockUntilSynced(false)))
		Expect(holder.stop()).To(Succeed())
		Eventually(next.reconciled).Should(HaveKey("w"))
		Expect(a.metric("errors_total", "source", "catch_up")).NotTo(BeZero())
	})

	It("repeats no timer's recorded run, and reads no object for that", func(ctx SpecContext) {
		Expect(a.user.Grant(ctx, a.grant(testkit.Rule(testapi.GroupVersion.WithResource("widgets/status").GroupResource(), "patch")))).To(Succeed())
		var runs atomic.Int32
		var timer *timers.Timer[*testapi.Widget]
		ticking := with(func(mgr *peering.Manager) {
			timer = must(timers.New(mgr, &testapi.Widget{}, func(ctx context.Context, w *testapi.Widget) error {
				runs.Add(1)
				w.Status.LastRun = &metav1.MicroTime{Time: timers.RunFrom(ctx).Scheduled}
				return nil
			}, timers.Options[*testapi.Widget]{
				Name: "daily", Schedule: timers.Every(24 * time.Hour), PatchStatus: true,
				When: func(w *testapi.Widget) bool { return w.Name == "daily" },
				LastRun: func(w *testapi.Widget) time.Time {
					if w.Status.LastRun == nil {
						return time.Time{}
					}
					return w.Status.LastRun.Time
				},
			}))
			Expect(mgr.Add(timer)).To(Succeed())
		})
		holder := a.lead("holder", ticking, proxied)
		next := a.standBy("next", ticking, proxied)
		write := holder.proxy.Stall(tenuretest.Match{Path: "/status"})
		a.createWidget(ctx, "daily")
		Eventually(next.mgr.GetCache().Get).WithArguments(ctx, client.ObjectKeyFromObject(a.widget("daily")), &testapi.Widget{}).Should(Succeed())
		Eventually(write.Hits).ShouldNot(BeZero())
		lag := next.proxy.Lag(widgetWatches, time.Second)
		write.Heal()
		Expect(holder.stop()).To(Succeed())

		Eventually(timer.Task).WithArguments(client.ObjectKeyFromObject(a.widget("daily"))).Should(HaveField("NextRun", BeTemporally(">", time.Now().Add(time.Hour))))
		Expect(runs.Load()).To(BeEquivalentTo(1))
		Expect(lag.Hits()).NotTo(BeZero())
		Expect(next.proxy.Count(tenuretest.Match{Path: "metadata.name=daily"})).To(BeZero())
	})

	for name, withCache := range caches {
		It("reconciles every object once more, under "+name, func() {
			var typedCalls, everywhereCalls atomic.Int32
			low := a.lead("low", withCache, with(func(mgr *peering.Manager) {
				byName(mgr, peering.GateTyped(mgr.Peer(), counting[string](&typedCalls)))
				onEveryReplica(mgr, counting[reconcile.Request](&everywhereCalls))
			}))
			calls := func() string { return fmt.Sprint(low.reconciled()["w"], typedCalls.Load(), everywhereCalls.Load()) }
			Eventually(calls).Should(Equal("1 1 1"))
			Expect(a.lead("high", withCache, priority(1)).stop()).To(Succeed())
			Eventually(calls).Should(Equal("2 2 1"))
			Consistently(calls).Should(Equal("2 2 1"))
		})
	}

	It("shows a predicate each object as it is now, not as it was when the standby started", func(ctx SpecContext) {
		var calls atomic.Int32
		holder := a.lead("holder")
		next := a.standBy("next", with(func(mgr *peering.Manager) {
			Expect(builder.ControllerManagedBy(mgr).Named("unfinished").For(&corev1.ConfigMap{}).WithEventFilter(predicate.Funcs{
				CreateFunc: func(e event.CreateEvent) bool { return e.Object.GetLabels()["value"] == "1" },
				UpdateFunc: func(event.UpdateEvent) bool { return false },
			}).Complete(counting[reconcile.Request](&calls))).To(Succeed())
		}))
		Expect(update.do(ctx, cluster.Client(), a)).To(Succeed())
		Eventually(a.cachedValue).WithArguments(ctx, next.mgr, typed, "old").Should(Equal("1"))
		Expect(holder.stop()).To(Succeed())
		Eventually(calls.Load).Should(BeEquivalentTo(1))
	})

	It("starts a loop on a reconcile's context again after a freeze", func(ctx SpecContext) {
		var loops atomic.Int32
		a.lead("only", func(r *replica) {
			r.onReconcile = func(ctx context.Context) {
				loops.Add(1)
				context.AfterFunc(ctx, func() { loops.Add(-1) })
			}
		})
		Eventually(loops.Load).Should(BeEquivalentTo(1))
		Expect(peering.Freeze(ctx, a.user.Config(), a.key, peering.FreezeOptions{Duration: time.Hour})).To(Succeed())
		Eventually(loops.Load).Should(BeZero())
		Expect(peering.Resume(ctx, a.user.Config(), a.key)).To(Succeed())
		Eventually(loops.Load).Should(BeEquivalentTo(1))
	})

	It("leaves the adopter's cache and NewInformer in place", func() {
		var made cache.Cache
		var informers atomic.Int32
		r := a.lead("only", func(r *replica) {
			r.mgrOpts.Cache.NewInformer = func(lw toolscache.ListerWatcher, obj runtime.Object, resync time.Duration, indexers toolscache.Indexers) toolscache.SharedIndexInformer {
				informers.Add(1)
				return toolscache.NewSharedIndexInformer(lw, obj, resync, indexers)
			}
			r.mgrOpts.NewCache = func(cfg *rest.Config, opts cache.Options) (cache.Cache, error) {
				made = &handlerCounter{Cache: must(cache.New(cfg, opts))}
				return made, nil
			}
		})
		Expect(r.mgr.GetCache()).To(BeIdenticalTo(made))
		Expect(informers.Load()).To(BeEquivalentTo(1))
	})
})
