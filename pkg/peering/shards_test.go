package peering_test

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/tenure-operator/tenure/internal/shard"
	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/peering"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
)

const shardCount = 6

var byObject = shard.Layout{Count: shardCount, By: shard.ByObject}

// sharded has timings with which shards move soon, and a loaded machine costs no Lease.
func sharded(r *replica) {
	r.opts.Shards, r.opts.ShardBy = shardCount, peering.ShardByObject
	r.opts.Sharded = "others"
	r.opts.LeaseDuration, r.opts.RenewDeadline, r.opts.RenewInterval = 8*time.Second, 6*time.Second, 300*time.Millisecond
	r.mgrOpts.Controller.MaxConcurrentReconciles = shardCount
}

// busy reconciles every key without a break, so that any overlap shows.
func busy(r *replica) {
	r.onRequest = func(context.Context, reconcile.Request) reconcile.Result {
		time.Sleep(20 * time.Millisecond)
		return reconcile.Result{RequeueAfter: time.Millisecond}
	}
}

func (r *replica) shards() []int { return r.Status().Shards }

// nameIn returns a name with the prefix whose key is in the shard.
func (a *arena) nameIn(number int, prefix string) string {
	for i := 0; ; i++ {
		if name := fmt.Sprint(prefix, "-", i); byObject.Of(a.keyOf(name)) == number {
			return name
		}
	}
}

func (a *arena) keyOf(name string) types.NamespacedName {
	return types.NamespacedName{Namespace: a.key.Namespace, Name: name}
}

// awaitEven waits until the replicas have all shards, in equal parts.
func awaitEven(replicas ...*replica) {
	GinkgoHelper()
	Eventually(func(g Gomega) {
		for _, r := range replicas {
			g.Expect(r.shards()).To(HaveLen(shardCount/len(replicas)), r.name)
		}
	}).Should(Succeed())
}

var _ = Describe("Shards", func() {
	var (
		a *arena
		// widgets has one name for each shard.
		widgets []string
	)
	BeforeEach(func(ctx SpecContext) {
		a, widgets = newArena(ctx), nil
		a.sharded = true
		for number := range shardCount {
			widgets = append(widgets, a.nameIn(number, "widget"))
			a.createWidget(ctx, widgets[number])
		}
	})
	// worksOn waits until the replica has reconciled the Widget of each of its shards once more.
	worksOn := func(r *replica) {
		GinkgoHelper()
		before := r.reconciled()
		for _, number := range r.shards() {
			Eventually(r.reconciled).Should(HaveKeyWithValue(widgets[number], BeNumerically(">", before[widgets[number]])))
		}
	}

	It("give every replica its share and one the lead, and a leaver's share to the others", func() {
		var terms sync.Map
		numbered := func(r *replica) {
			work := r.onRequest
			r.onRequest = func(ctx context.Context, req reconcile.Request) reconcile.Result {
				defer GinkgoRecover()
				type holder struct {
					name string
					term int64
				}
				number, _ := peering.TermFrom(ctx)
				if last, ok := terms.Swap(req.Name, holder{r.name, number}); ok && last != (holder{r.name, number}) {
					Expect(number).To(BeNumerically(">", last.(holder).term))
				}
				return work(ctx, req)
			}
		}
		first := a.lead("first", sharded, busy, numbered)
		second, third := a.start("second", sharded, busy, numbered), a.start("third", sharded, busy, numbered)
		awaitEven(first, second, third)
		for _, r := range []*replica{first, second, third} {
			worksOn(r)
			Expect(r.Status()).To(And(HaveField("State", peering.StateActive), HaveField("Leader", r == first)))
			Expect(r.Active()).To(Equal(r == first))
			for number, name := range widgets {
				Expect(r.Owns(a.keyOf(name))).To(Equal(slices.Contains(r.shards(), number)))
			}
		}
		Expect(second.mgr.Elected()).NotTo(BeClosed())
		Expect(a.metric("active")).To(Equal(1.0))
		Expect(a.metric("shards", "state", "Active")).To(BeEquivalentTo(shardCount))

		kept := second.shards()
		Expect(first.stop()).To(Succeed())
		awaitEven(second, third)
		Expect(second.shards()).To(ContainElements(kept))
		worksOn(second)
		worksOn(third)
		Eventually(func() []int64 { return append(second.termNumbers(), third.termNumbers()...) }).Should(HaveLen(1))
	})

	It("reconcile each key of a gained shard once, whichever source requested it, and no other key", func(ctx SpecContext) {
		var creates atomic.Int64
		events := make(chan event.GenericEvent, shardCount)
		var requests sync.Map
		others := with(func(mgr *peering.Manager) {
			counting := handler.Funcs{CreateFunc: func(_ context.Context, e event.CreateEvent, q workqueue.TypedRateLimitingInterface[reconcile.Request]) {
				creates.Add(1)
				q.Add(reconcile.Request{NamespacedName: a.keyOf(a.nameIn(slices.Index(widgets, e.Object.GetName()), "mapped"))})
			}}
			Expect(builder.ControllerManagedBy(mgr).Named("others").Watches(&testapi.Widget{}, counting).
				WatchesRawSource(source.Channel(events, &handler.EnqueueRequestForObject{})).
				Complete(reconcile.Func(func(_ context.Context, req reconcile.Request) (reconcile.Result, error) {
					count, _ := requests.LoadOrStore(req.Name, &atomic.Int64{})
					count.(*atomic.Int64).Add(1)
					return reconcile.Result{}, nil
				}))).To(Succeed())
		})
		timesRequested := func(name string) int64 {
			count, _ := requests.LoadOrStore(name, &atomic.Int64{})
			return count.(*atomic.Int64).Load()
		}
		leaver := a.lead("leaver", sharded)
		stayer := a.start("stayer", sharded, others)
		awaitEven(leaver, stayer)
		for number := range shardCount {
			events <- event.GenericEvent{Object: a.widget(a.nameIn(number, "sent"))}
		}
		Eventually(events).Should(BeEmpty())
		Eventually(stayer.reconciled).Should(HaveLen(shardCount / 2))
		deleted := widgets[leaver.shards()[0]]
		Expect(cluster.Client().Delete(ctx, a.widget(deleted))).To(Succeed())
		Eventually(func() error { return stayer.mgr.GetClient().Get(ctx, a.keyOf(deleted), &testapi.Widget{}) }).ShouldNot(Succeed())

		Expect(leaver.stop()).To(Succeed())
		once := func(g Gomega) {
			for number, name := range widgets {
				g.Expect(stayer.reconciled()).To(HaveKeyWithValue(name, 1))
				g.Expect(timesRequested(a.nameIn(number, "mapped"))).To(BeEquivalentTo(1))
				g.Expect(timesRequested(a.nameIn(number, "sent"))).To(BeEquivalentTo(1))
			}
		}
		Eventually(once).Should(Succeed())
		Consistently(once).Should(Succeed())
		Expect(creates.Load()).To(BeEquivalentTo(shardCount), "a handler that counts events gets none twice")
	})

	It("reconcile no object that the predicates have come to refuse", func(ctx SpecContext) {
		var refused sync.Map
		var reconciles, ofPaused atomic.Int64
		trusting := with(func(mgr *peering.Manager) {
			unpaused := predicate.NewPredicateFuncs(func(obj client.Object) bool {
				if obj.GetLabels()["paused"] == "yes" {
					refused.Store(obj.GetName(), nil)
					return false
				}
				return true
			})
			Expect(builder.ControllerManagedBy(mgr).Named("trusting").For(&testapi.Widget{}, builder.WithPredicates(unpaused)).
				Complete(reconcile.Func(func(_ context.Context, req reconcile.Request) (reconcile.Result, error) {
					if _, paused := refused.Load(req.Name); paused {
						ofPaused.Add(1)
					}
					reconciles.Add(1)
					return reconcile.Result{}, nil
				}))).To(Succeed())
		})
		label := func(name, paused string) {
			GinkgoHelper()
			patch := fmt.Appendf(nil, `{"metadata": {"labels": {"paused": %q}}}`, paused)
			Expect(cluster.Client().Patch(ctx, a.widget(name), client.RawPatch(types.MergePatchType, patch))).To(Succeed())
			Eventually(func() bool { _, ok := refused.Load(name); return ok }).Should(Equal(paused == "yes"))
		}
		leaver := a.lead("leaver", sharded)
		stayer := a.start("stayer", sharded, trusting)
		awaitEven(leaver, stayer)
		foreign := leaver.shards()
		label(widgets[foreign[0]], "no")
		label(widgets[foreign[0]], "yes")
		Expect(leaver.stop()).To(Succeed())
		Eventually(reconciles.Load).Should(BeNumerically(">=", shardCount-1))
		Consistently(ofPaused.Load).Should(BeZero(), "it was paused before its shard came")

		label(widgets[foreign[1]], "yes")
		before := reconciles.Load()
		Expect(peering.Freeze(ctx, a.user.Config(), a.key, peering.FreezeOptions{Duration: time.Hour})).To(Succeed())
		Expect(peering.Resume(ctx, a.user.Config(), a.key)).To(Succeed())
		Eventually(reconciles.Load).Should(BeNumerically(">=", before+shardCount-2))
		Consistently(ofPaused.Load).Should(BeZero(), "it was paused between two terms of its shard")
	})

	It("fence a deletion of many objects by their namespace", func(ctx SpecContext) {
		byNamespace := func(r *replica) { r.opts.ShardBy = peering.ShardByNamespace }
		leader := a.lead("leader", sharded, byNamespace)
		member := a.start("member", sharded, byNamespace)
		awaitEven(leader, member)
		owners := map[*replica]bool{}
		for i := 0; len(owners) < 2; i++ {
			namespace := fmt.Sprint("empty-", i)
			for _, r := range []*replica{leader, member} {
				err := r.FencedClient(client.NewDryRunClient(cluster.Client())).DeleteAllOf(ctx, &testapi.Widget{}, client.InNamespace(namespace))
				if r.Owns(types.NamespacedName{Namespace: namespace}) {
					Expect(err).To(Succeed())
					owners[r] = true
				} else {
					Expect(err).To(MatchError(peering.ErrNotActive))
				}
			}
			Expect(i).To(BeNumerically("<", 100))
		}
	})

	It("let a slow reconcile hold up its own shard and no other, and fence it afterwards", func(ctx SpecContext) {
		finish, letFinish := latch()
		defer letFinish()
		slow := make(chan context.Context, 1)
		leaver := a.lead("leaver", sharded, func(r *replica) {
			r.opts.Grace = time.Hour
			r.onRequest = func(ctx context.Context, req reconcile.Request) reconcile.Result {
				if req.Name == widgets[0] {
					slow <- ctx
					<-finish
				}
				return reconcile.Result{}
			}
		})
		var work context.Context
		Eventually(slow).Should(Receive(&work))
		stayer := a.start("stayer", sharded)
		Eventually(stayer.shards).ShouldNot(BeEmpty())
		leaver.cancel()
		Eventually(stayer.shards).Should(ConsistOf(1, 2, 3, 4, 5))
		Consistently(stayer.reconciled).ShouldNot(HaveKey(widgets[0]))

		fenced := leaver.FencedClient(client.NewDryRunClient(cluster.Client()))
		Expect(fenced.Create(work, a.widget(a.nameIn(1, "child")))).To(Succeed(), "work writes its children, whatever their shard")
		Expect(fenced.Create(ctx, a.widget(a.nameIn(0, "child")))).To(MatchError(peering.ErrNotActive))
		letFinish()
		Eventually(stayer.reconciled).Should(HaveKey(widgets[0]))
		Expect(fenced.Create(context.WithoutCancel(work), a.widget(a.nameIn(0, "child")))).To(MatchError(peering.ErrNotActive))
		Expect(leaver.result()).To(Succeed())
	})

	It("begin with a cache that shows what the last owner wrote, although the watch lags", func(ctx SpecContext) {
		a.user = must(cluster.NewUser(ctx, "writer", a.grant(leaseRule, eventRule, widgetRule, configMapRule)))
		makesChild := func(r *replica) {
			var made sync.Map
			r.setup = func(mgr *peering.Manager) { must(mgr.GetCache().GetInformer(ctx, &corev1.ConfigMap{})) }
			r.onRequest = func(ctx context.Context, req reconcile.Request) reconcile.Result {
				defer GinkgoRecover()
				var children corev1.ConfigMapList
				Expect(r.mgr.GetClient().List(ctx, &children, client.MatchingLabels{"value": req.Name})).To(Succeed())
				if _, madeBefore := made.LoadOrStore(req.Name, nil); len(children.Items) == 0 && !madeBefore {
					child := a.configMap("", req.Name)
					child.GenerateName = "child-"
					Expect(r.mgr.GetClient().Create(ctx, child)).To(Succeed())
				}
				return reconcile.Result{}
			}
		}
		children := func() []corev1.ConfigMap {
			var list corev1.ConfigMapList
			Expect(cluster.Client().List(ctx, &list, client.InNamespace(a.key.Namespace), client.MatchingLabels(shown))).To(Succeed())
			return list.Items
		}
		leaver := a.lead("leaver", sharded, makesChild)
		stayer := a.start("stayer", sharded, proxied, makesChild)
		awaitEven(leaver, stayer)
		Eventually(children).Should(HaveLen(shardCount))

		lag := stayer.proxy.Lag(configMapWatches, time.Second)
		for _, number := range leaver.shards() {
			a.createWidget(ctx, a.nameIn(number, "late"))
		}
		Eventually(children).Should(HaveLen(shardCount * 3 / 2))
		Expect(leaver.stop()).To(Succeed())
		Eventually(stayer.reconciled).Should(HaveLen(shardCount * 3 / 2))
		Consistently(children).Should(HaveLen(shardCount * 3 / 2))
		Expect(lag.Hits()).To(BeNumerically(">", 0))
	})

	It("pause only the shards of a replica that is cut off, even the leader's", func() {
		cutOff := a.lead("cut-off", sharded, proxied, busy)
		var aborted atomic.Bool
		other := a.start("other", sharded, func(r *replica) {
			r.onRequest = func(ctx context.Context, _ reconcile.Request) reconcile.Result {
				context.AfterFunc(ctx, func() { aborted.Store(true) })
				return reconcile.Result{}
			}
		})
		awaitEven(cutOff, other)
		cutOff.proxy.Blackhole()
		Eventually(cutOff.endCauses).Should(ConsistOf(peering.ErrLeaseLost))
		awaitEven(other)
		Eventually(other.Active).Should(BeTrue())
		Expect(cutOff.shards()).To(BeEmpty())
		Expect(aborted.Load()).To(BeFalse())

		cutOff.proxy.Heal()
		awaitEven(cutOff, other)
		worksOn(cutOff)
	})

	It("hand back what they cannot catch up for", func() {
		healthy := a.lead("healthy", sharded)
		ready, turnReady := latch()
		defer turnReady()
		stale := a.start("stale", sharded, proxied, with(func(mgr *peering.Manager) {
			Expect(mgr.Add(warmup(func(context.Context) error {
				<-ready
				return nil
			}))).To(Succeed())
		}))
		Eventually(stale.mgr.GetCache().List).WithArguments(context.Background(), &testapi.WidgetList{}).Should(Succeed())
		stale.proxy.Fail(tenuretest.Match{Path: "/widgets"}, 503)
		turnReady()
		Eventually(stale.logged).Should(ContainSubstring("The cache cannot catch up"))
		awaitEven(healthy)
		Expect(stale.Status().Reason).To(ContainSubstring("cannot list Widget"))
		Expect(stale.reconciled()).To(BeEmpty())
		stale.proxy.Heal()
		awaitEven(healthy, stale)
	})

	It("run singletons, custom request types and cluster-scoped keys on the leader", func() {
		var ran sync.Map
		everything := func(r *replica) {
			r.opts.ShardBy, r.opts.Singletons = peering.ShardByNamespace, "singleton"
			note := func(what string) { ran.Store(what+" on "+r.name, nil) }
			noting := func(what string) reconcile.Func {
				return func(context.Context, reconcile.Request) (reconcile.Result, error) {
					note(what)
					return reconcile.Result{}, nil
				}
			}
			r.setup = func(mgr *peering.Manager) {
				Expect(builder.ControllerManagedBy(mgr).Named("singleton").For(&testapi.Widget{}).Complete(noting("singleton"))).To(Succeed())
				Expect(builder.ControllerManagedBy(mgr).Named("cluster").
					Watches(&testapi.Widget{}, handler.EnqueueRequestsFromMapFunc(func(context.Context, client.Object) []reconcile.Request {
						return []reconcile.Request{{NamespacedName: types.NamespacedName{Name: "global"}}}
					})).Complete(noting("cluster"))).To(Succeed())
				Expect(builder.TypedControllerManagedBy[string](mgr).Named("custom").
					Watches(&testapi.Widget{}, handler.TypedEnqueueRequestsFromMapFunc(func(context.Context, client.Object) []string { return []string{"all"} })).
					Complete(peering.GateTyped(mgr.Peer(), reconcile.TypedFunc[string](func(context.Context, string) (reconcile.Result, error) {
						note("custom")
						return reconcile.Result{}, nil
					})))).To(Succeed())
			}
		}
		whoRan := func() (all []any) {
			for what := range ran.Range {
				all = append(all, what)
			}
			return all
		}
		leader := a.lead("leader", sharded, everything)
		member := a.start("member", sharded, everything)
		awaitEven(leader, member)
		Eventually(whoRan).Should(HaveLen(3))
		Consistently(whoRan).Should(ConsistOf("singleton on leader", "cluster on leader", "custom on leader"))
		ran.Clear()
		Expect(leader.stop()).To(Succeed())
		Eventually(whoRan).Should(ConsistOf("singleton on member", "cluster on member", "custom on member"))
	})

	It("keep a replica that may not list Leases unready, and out of the way", func(ctx SpecContext) {
		a.user = must(cluster.NewUser(ctx, "unlisting", a.grant(testkit.Rule(coordinationv1.Resource("leases"), "get", "create", "update"), widgetRule)))
		unlisting := a.start("unlisting", sharded)
		ready := func() error { return unlisting.ReadinessCheck()(nil) }
		Eventually(ready).Should(MatchError(ContainSubstring("it takes no shards; grant list")))
		Consistently(ready).ShouldNot(Succeed())
		Expect(cluster.Client().Get(ctx, a.key, &coordinationv1.Lease{})).To(MatchError(apierrors.IsNotFound, "IsNotFound"))
	})

	It("work on when the lock or a heartbeat is deleted, and begin again when the assignment is", func(ctx SpecContext) {
		var interrupted atomic.Int64
		watchful := func(r *replica) {
			work := r.onRequest
			var watched sync.Map
			r.onRequest = func(ctx context.Context, req reconcile.Request) reconcile.Result {
				if _, known := watched.LoadOrStore(ctx.Done(), nil); !known {
					context.AfterFunc(ctx, func() { interrupted.Add(1) })
				}
				return work(ctx, req)
			}
		}
		first, second := a.lead("first", sharded, busy, watchful), a.start("second", sharded, busy, watchful)
		awaitEven(first, second)
		worksOn(second)
		deleteAll := func(role string) {
			Expect(cluster.Client().DeleteAllOf(ctx, &coordinationv1.Lease{}, client.InNamespace(a.key.Namespace), client.MatchingLabels{"tenure.dev/role": role})).To(Succeed())
		}
		before := interrupted.Load()
		deleteAll("lock")
		deleteAll("candidate")
		Consistently(interrupted.Load, first.opts.LeaseDuration+time.Second).Should(Equal(before))

		deleteAll("assignment")
		Eventually(first.endCauses).Should(ConsistOf(peering.ErrLeaseLost))
		Eventually(second.shards).Should(BeEmpty())
		awaitEven(first, second)
		worksOn(first)
	})

	It("refuse a singleton that is no controller, and a peer from New", func() {
		misspelt := a.start("misspelt", sharded, func(r *replica) { r.opts.Singletons = "wigdet" })
		Expect(misspelt.result()).To(MatchError(ContainSubstring(`has "wigdet", but the controllers are ["widget"]`)))
		Expect(misspelt.reconciled()).To(BeEmpty())

		mgr := must(manager.New(a.user.Config(), managerOptions(a.key)))
		Expect(peering.New(mgr, peering.Options{Shards: 2})).Error().To(MatchError(ContainSubstring("use NewManager")))
	})

	It("all stop for a higher priority and for a freeze, and resume", func(ctx SpecContext) {
		first := a.lead("first", sharded, busy)
		second := a.start("second", sharded, busy)
		awaitEven(first, second)
		idle := func() {
			GinkgoHelper()
			Expect(append(first.shards(), second.shards()...)).To(BeEmpty())
		}
		laptop := a.lead("laptop", busy, func(r *replica) { r.opts.Dev = true })
		Eventually(laptop.reconciled).Should(HaveLen(shardCount))
		idle()
		Expect(laptop.stop()).To(Succeed())
		awaitEven(first, second)

		Expect(peering.Freeze(ctx, a.user.Config(), a.key, peering.FreezeOptions{Duration: time.Hour})).To(Succeed())
		idle()
		Eventually(second.state).Should(Equal(peering.StateFrozen))
		Expect(peering.Resume(ctx, a.user.Config(), a.key)).To(Succeed())
		awaitEven(first, second)
		worksOn(first)
	})

	It("roll in from one active replica, change their settings, and roll back", func() {
		single := a.lead("single", busy)
		six := a.standBy("six", sharded, busy)
		Consistently(six.shards).Should(BeEmpty())
		Expect(single.stop()).To(Succeed())
		awaitEven(six)

		twelve := a.start("twelve", sharded, busy, func(r *replica) { r.opts.Shards = 12 })
		Eventually(twelve.Status).Should(HaveField("Reason", And(ContainSubstring("12"), ContainSubstring("6"))))
		Consistently(twelve.shards).Should(BeEmpty())
		Expect(six.stop()).To(Succeed())
		Eventually(twelve.shards).Should(HaveLen(12))
		Eventually(twelve.reconciled).Should(HaveLen(shardCount))

		back := a.standBy("back", busy)
		Expect(twelve.stop()).To(Succeed())
		Eventually(func() []string { return slices.Collect(maps.Keys(back.reconciled())) }).Should(ConsistOf(widgets))
	})

	It("move without an exit under TermEndExit, but exit for a lost Lease or a higher priority", func() {
		exits := func(r *replica) { r.opts.OnTermEnd = peering.TermEndExit }
		leader := a.lead("leader", sharded, exits)
		cutOff, outranked := a.start("cut-off", sharded, exits, proxied), a.start("outranked", sharded, exits)
		awaitEven(leader, cutOff, outranked)

		cutOff.proxy.Fail(tenuretest.Match{Path: "/leases"}, 503)
		Expect(cutOff.result()).To(MatchError(peering.ErrLeaseLost))
		awaitEven(leader, outranked)
		a.lead("laptop", priority(1))
		Expect(leader.result()).To(MatchError(peering.ErrLeaseLost))
		Expect(outranked.result()).To(MatchError(peering.ErrLeaseLost))
	})
})
