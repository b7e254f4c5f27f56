package peering_test

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/tenure-operator/tenure/internal/election"
	"github.com/tenure-operator/tenure/internal/shard"
	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/pkg/peering"
)

var doNothing = reconcile.Func(func(context.Context, reconcile.Request) (reconcile.Result, error) { return reconcile.Result{}, nil })

// everyReplica is a Runnable that needs no election.
type everyReplica struct{ manager.RunnableFunc }

func (everyReplica) NeedLeaderElection() bool { return false }

var _ = Describe("Under shards, a controller", func() {
	var (
		a *arena
		// reconciledBy has the replica that last reconciled each Widget in the controller "gateway".
		reconciledBy *sync.Map
	)
	BeforeEach(func(ctx SpecContext) {
		a, reconciledBy = newArena(ctx), &sync.Map{}
		a.sharded = true
		for number := range shardCount {
			a.createWidget(ctx, a.nameIn(number, "widget"))
		}
	})
	addGateway := func(r *replica) error {
		return builder.ControllerManagedBy(r.mgr).Named("gateway").For(&testapi.Widget{}).
			Complete(reconcile.Func(func(_ context.Context, req reconcile.Request) (reconcile.Result, error) {
				reconciledBy.Store(req.Name, r.name)
				return reconcile.Result{}, nil
			}))
	}
	reconcilers := func() (names []string) {
		for _, name := range reconciledBy.Range {
			names = append(names, name.(string))
		}
		return names
	}
	addedByLeader := func(when <-chan struct{}) option {
		return func(r *replica) {
			r.setup = func(mgr *peering.Manager) {
				Expect(mgr.Add(peering.Once(func(ctx context.Context) error {
					select {
					case <-when:
						return addGateway(r)
					case <-ctx.Done():
						return nil
					}
				}))).To(Succeed())
			}
		}
	}

	It("must be named if it has one worker or a source outside the cache", func() {
		risky := with(func(mgr *peering.Manager) {
			named := func(name string) *builder.Builder {
				return builder.ControllerManagedBy(mgr).Named(name).For(&testapi.Widget{})
			}
			Expect(named("allocator").WithOptions(controller.Options{MaxConcurrentReconciles: 1}).Complete(doNothing)).To(Succeed())
			Expect(named("polled").WatchesRawSource(source.Channel(make(chan event.GenericEvent), &handler.EnqueueRequestForObject{})).Complete(doNothing)).To(Succeed())
		})
		refused := a.start("refused", sharded, risky)
		Expect(refused.result()).To(MatchError(And(
			ContainSubstring(`"allocator" has one worker, and would lose`), ContainSubstring(`"polled" has a source outside`), Not(ContainSubstring("widget")),
			ContainSubstring("--peering-sharded=allocator,polled "), ContainSubstring("--peering-singletons=allocator,polled "))))
		Expect(refused.reconciled()).To(BeEmpty())

		for name, names := range map[string]string{"named": " polled, ", "all": "*"} {
			r := a.lead(name, sharded, risky, func(r *replica) { r.opts.Sharded, r.opts.Singletons = names, "allocator" })
			awaitEven(r)
			Expect(r.stop()).To(Succeed())
		}

		remote := a.start("remote", sharded, with(func(mgr *peering.Manager) {
			other := source.Kind(must(cache.New(a.user.Config(), cache.Options{Scheme: scheme})), &testapi.Widget{}, &handler.TypedEnqueueRequestForObject[*testapi.Widget]{})
			Expect(builder.ControllerManagedBy(mgr).Named("remote").WatchesRawSource(other).Complete(doNothing)).To(Succeed())
		}))
		Expect(remote.result()).To(MatchError(ContainSubstring(`"remote" has a source outside`)))
	})

	It("is refused if its fields cannot be reached", func() {
		opts := peering.Options{Shards: 2}
		mgr := must(peering.NewManager(a.user.Config(), managerOptions(a.key), opts))
		wrapped := struct{ controller.Controller }{must(controller.NewUnmanaged("wrapped", controller.Options{Reconciler: doNothing, SkipNameValidation: new(true)}))}
		Expect(mgr.Add(wrapped)).To(MatchError(ContainSubstring("is a controller whose fields cannot be reached")))
	})

	It("runs on the leader for all keys if only the leader adds it", func() {
		installed, install := latch()
		all := func(r *replica) { r.opts.Sharded = "*" }
		leader, member := a.lead("leader", sharded, all, addedByLeader(installed)), a.start("member", sharded, all, addedByLeader(installed))
		awaitEven(leader, member)
		install()
		Eventually(reconcilers).Should(And(HaveLen(shardCount), HaveEach("leader")))
		Expect(leader.stop()).To(Succeed())
		Eventually(reconcilers).Should(HaveEach("member"))
	})

	It("that runs for all keys has returned before its shards go to a replica that shards it", func() {
		var running, overlaps atomic.Int64
		addGateway := func(mgr *peering.Manager, work func()) error {
			return builder.ControllerManagedBy(mgr).Named("gateway").For(&testapi.Widget{}).
				Complete(reconcile.Func(func(_ context.Context, req reconcile.Request) (reconcile.Result, error) {
					if req.Name == a.nameIn(0, "widget") {
						overlaps.Add(running.Add(1) - 1)
						work()
						running.Add(-1)
					}
					return reconcile.Result{}, nil
				}))
		}
		finished, finish := latch()
		defer finish()
		leader := a.lead("leader", sharded)
		Expect(addGateway(leader.mgr, func() { <-finished })).To(Succeed())
		Eventually(running.Load).Should(BeEquivalentTo(1))
		joiner := a.start("joiner", sharded, with(func(mgr *peering.Manager) { Expect(addGateway(mgr, func() {})).To(Succeed()) }))
		Eventually(leader.shards).Should(BeEmpty())
		Consistently(overlaps.Load, 3*time.Second).Should(BeZero())
		finish()
		Expect(leader.result()).To(MatchError(ContainSubstring("another replica shards it")))
		awaitEven(joiner)
	})

	It("that only the leader adds waits for the replicas of a release that would shard it", func(ctx SpecContext) {
		installed, install := latch()
		leader := a.lead("leader", sharded, addedByLeader(installed))
		// Such a replica says neither what it shards nor whether it asks for shards.
		older := (&election.Candidate{
			Name: "older", Identity: "older", Instance: "older", Duration: time.Hour, NotReady: "warming up",
			Heartbeat: &election.Heartbeat{Epoch: 1, Settings: shard.Settings{Layout: byObject}.String()},
		}).Encode(a.key, time.Now())
		Expect(cluster.Client().Create(ctx, older.DeepCopy())).To(Succeed())
		awaitEven(leader, a.start("member", sharded)) // by then the leader has seen that heartbeat
		install()
		Eventually(leader.logged).Should(ContainSubstring("waits until the replicas of an older release"))
		Consistently(reconcilers).Should(BeEmpty())
		Expect(cluster.Client().Delete(ctx, older)).To(Succeed())
		Eventually(reconcilers).Should(HaveLen(shardCount))

		By("rolling back")
		Expect(cluster.Client().Create(ctx, older)).To(Succeed())
		Expect(leader.result()).To(MatchError(ContainSubstring("another replica shards it")))
	})

	It("is sharded after the start if it is named, and then no leader runs it for all keys", func() {
		installed, install := latch()
		install()
		unnamed := a.lead("unnamed", sharded, addedByLeader(installed))
		Eventually(reconcilers).Should(HaveLen(shardCount))
		addedEverywhere := func(r *replica) {
			r.opts.Sharded = "gateway"
			r.setup = func(mgr *peering.Manager) {
				Expect(mgr.Add(everyReplica{func(context.Context) error { return addGateway(r) }})).To(Succeed())
			}
		}
		first, second := a.start("first", sharded, addedEverywhere), a.start("second", sharded, addedEverywhere)
		Expect(unnamed.result()).To(MatchError(ContainSubstring("controller gateway was added after the start and so runs here for all keys, but another replica shards it")))
		awaitEven(first, second)
		Eventually(reconcilers).Should(ConsistOf("first", "first", "first", "second", "second", "second"))
	})
})
