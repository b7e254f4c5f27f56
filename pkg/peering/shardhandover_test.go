package peering_test

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenure-operator/tenure/internal/shard"
	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
)

var _ = Describe("A replica with many busy shards", func() {
	It("hands them all over in a few writes when answers take a second", func(ctx SpecContext) {
		const count = 24
		a := newArena(ctx)
		a.sharded = true
		a.user = must(cluster.NewUser(ctx, "writer", a.grant(leaseRule, eventRule, testkit.Rule(testapi.Widgets, "get", "list", "watch", "patch"))))
		names := make([]string, count)
		for i := 0; slices.Contains(names, ""); i++ {
			names[shard.Layout{Count: count, By: shard.ByObject}.Of(a.keyOf(fmt.Sprint("w", i)))] = fmt.Sprint("w", i)
		}
		for _, name := range names {
			a.createWidget(ctx, name)
		}
		finish, letFinish := latch()
		defer letFinish()
		var started atomic.Int64
		leaver := a.lead("leaver", sharded, proxied, func(r *replica) {
			r.opts.Shards, r.opts.Grace, r.mgrOpts.Controller.MaxConcurrentReconciles = count, time.Hour, count
			r.onRequest = func(ctx context.Context, req reconcile.Request) reconcile.Result {
				defer GinkgoRecover()
				turn := started.Add(1)
				<-finish
				time.Sleep(time.Duration(turn) * 50 * time.Millisecond)
				Expect(r.mgr.GetClient().Patch(ctx, a.widget(req.Name), client.RawPatch("application/merge-patch+json", []byte(`{"metadata": {"labels": {"done": "yes"}}}`)))).To(Succeed())
				return reconcile.Result{}
			}
		})
		Eventually(started.Load).Should(BeEquivalentTo(count))
		stayer := a.standBy("stayer", sharded, func(r *replica) { r.opts.Shards = count })
		slow := leaver.proxy.Delay(tenuretest.Match{Verbs: []string{"update"}, Path: "-shard-assignment"}, time.Second)
		leaver.cancel()
		Eventually(leaver.shards).Should(BeEmpty())
		letFinish()
		Expect(leaver.result()).To(Succeed())
		Expect(leaver.logged()).NotTo(ContainSubstring("Could not leave"))
		Expect(slow.Hits()).To(And(BeNumerically(">", 0), BeNumerically("<", count/3)))
		Eventually(stayer.shards).Should(HaveLen(count))
	})
})
