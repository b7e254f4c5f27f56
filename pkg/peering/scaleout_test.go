package peering_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenure-operator/tenure/pkg/tenuretest"
)

// brisk lets the shares be evened out after 4 s.
func brisk(r *replica) { r.opts.LeaseDuration, r.opts.RenewDeadline = 6*time.Second, 5*time.Second }

var _ = Describe("Adding a replica", func() {
	var a *arena
	BeforeEach(func(ctx SpecContext) {
		a = newArena(ctx)
		a.sharded = true
	})
	onePerShard := func(ctx context.Context) (names []string) {
		for number := range shardCount {
			names = append(names, a.nameIn(number, "widget"))
			a.createWidget(ctx, names[number])
		}
		return names
	}

	DescribeTable("moves each shard once, a batch at a time, when for longer than a lease", Label("slow"), func(ctx SpecContext, hinder func(*tenuretest.Proxy) *tenuretest.Fault) {
		names := onePerShard(ctx)
		first := a.lead("first", sharded, brisk)
		awaitEven(first)
		joiner := a.standBy("joiner", sharded, brisk, proxied)
		slow := hinder(joiner.proxy)
		Expect(cluster.Client().Delete(ctx, a.widget(names[0]))).To(Succeed())
		Eventually(func() []int {
			Expect(len(first.shards()) + len(joiner.shards())).To(BeNumerically(">=", shardCount-2))
			return joiner.shards()
		}, 2*time.Minute).Should(HaveLen(shardCount / 2))
		Expect(a.metric("shard_terms_total")).To(BeEquivalentTo(shardCount * 3 / 2))
		Expect(slow.Hits()).To(BeNumerically(">", 0))
		Expect(joiner.proxy.Count(widgetLists)).To(BeNumerically("<=", 4))
	},
		Entry("a list takes", func(p *tenuretest.Proxy) *tenuretest.Fault { return p.Delay(widgetLists, 7*time.Second) }),
		Entry("its watch lags", func(p *tenuretest.Proxy) *tenuretest.Fault { return p.Lag(widgetWatches, 7*time.Second) }),
	)

	It("gives nothing to one that cannot catch up, and one that gains shards in vain keeps its own", Label("slow"), func(ctx SpecContext) {
		onePerShard(ctx)
		leaver, stuck := a.lead("leaver", sharded, brisk), a.start("stuck", sharded, brisk, proxied)
		awaitEven(leaver, stuck)
		own := stuck.shards()
		broken := a.start("broken", sharded, brisk, proxied)
		Eventually(broken.Status).Should(HaveField("Reason", "waiting for a share of the shards"))
		failing := broken.proxy.Fail(tenuretest.Match{Path: "/widgets"}, 503)
		Eventually(func() string {
			Expect(slices.Concat(leaver.shards(), stuck.shards())).To(HaveLen(shardCount))
			return broken.logged()
		}).Should(ContainSubstring("The cache cannot catch up"))
		Expect(failing.Hits()).To(BeNumerically(">", 0))
		Expect(broken.stop()).To(Succeed())

		stuck.proxy.Fail(tenuretest.Match{Path: "/widgets"}, 503)
		Expect(leaver.stop()).To(Succeed())
		Eventually(stuck.logged).Should(ContainSubstring("The cache cannot catch up"))
		healthy := a.start("healthy", sharded, brisk)
		Eventually(healthy.shards).Should(HaveLen(shardCount / 2))
		Consistently(stuck.shards, 6*time.Second).Should(Equal(own))
	})

	It("moves idle shards, and cancels no work", func(ctx SpecContext) {
		long := onePerShard(ctx)[:shardCount/2]
		var running, cancelled atomic.Int64
		first := a.lead("first", sharded, brisk, func(r *replica) {
			r.opts.Grace = -1
			r.onRequest = func(ctx context.Context, req reconcile.Request) reconcile.Result {
				if slices.Contains(long, req.Name) {
					running.Add(1)
					<-ctx.Done()
					cancelled.Add(1)
				}
				return reconcile.Result{}
			}
		})
		Eventually(running.Load).Should(BeEquivalentTo(len(long)))
		joiner := a.start("joiner", sharded, brisk)
		Eventually(joiner.shards).Should(ConsistOf(3, 4, 5))
		Expect(cancelled.Load()).To(BeZero())
		Expect(first.LivenessCheck()(nil)).To(Succeed())
	})

	It("lets the work finish in shards that are never idle", func(ctx SpecContext) {
		onePerShard(ctx)
		var cancelled atomic.Int64
		first := a.lead("first", sharded, brisk, func(r *replica) {
			r.opts.Grace = -1
			r.onRequest = func(ctx context.Context, _ reconcile.Request) reconcile.Result {
				select {
				case <-time.After(time.Second):
				case <-ctx.Done():
					cancelled.Add(1)
				}
				return reconcile.Result{RequeueAfter: time.Nanosecond}
			}
		})
		awaitEven(first, a.start("joiner", sharded, brisk))
		Expect(cancelled.Load()).To(BeZero())
	})

	It("and removing one gives the keys that a busy replica gains their turn", func(ctx SpecContext) {
		var turns sync.Map
		saturated := func(r *replica) {
			r.opts.Sharded, r.mgrOpts.Controller.MaxConcurrentReconciles = "*", 1
			r.onRequest = func(_ context.Context, req reconcile.Request) reconcile.Result {
				count, _ := turns.LoadOrStore(r.name+req.Name, &atomic.Int64{})
				count.(*atomic.Int64).Add(1)
				time.Sleep(10 * time.Millisecond)
				return reconcile.Result{RequeueAfter: time.Millisecond}
			}
		}
		counts := func() (all []int64) {
			for name, count := range turns.Range {
				if strings.HasPrefix(name.(string), "stayer") {
					all = append(all, count.(*atomic.Int64).Load())
				}
			}
			return all
		}
		leaver, stayer := a.lead("leaver", sharded, brisk, saturated), a.start("stayer", sharded, brisk, saturated)
		awaitEven(leaver, stayer)
		// An object that is created now has a higher priority than one that a term begins with.
		for i := range 3 * shardCount {
			a.createWidget(ctx, a.nameIn(i%shardCount, fmt.Sprint("widget", i)))
		}
		Eventually(counts).Should(HaveLen(3 * shardCount / 2))
		Expect(leaver.stop()).To(Succeed())
		Eventually(counts, 20*time.Second).Should(HaveLen(3 * shardCount))
		turns.Clear()
		Eventually(counts, 20*time.Second).Should(And(HaveLen(3*shardCount), HaveEach(BeNumerically(">", 2))))
	})
})
