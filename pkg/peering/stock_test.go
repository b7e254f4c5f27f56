package peering_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr/funcr"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/pkg/peering"
)

var _ = Describe("With no option set, as on stock,", func() {
	var a *arena
	BeforeEach(func(ctx SpecContext) {
		a = newArena(ctx)
		Expect(a.user.Grant(ctx, a.grant(configMapRule))).To(Succeed())
		Expect(cluster.Client().Create(ctx, a.configMap("c", ""))).To(Succeed())
	})
	newManager := func(stock bool) manager.Manager {
		opts := managerOptions(a.key)
		opts.LeaseDuration, opts.RenewDeadline, opts.RetryPeriod = new(shortLease), new(3*time.Second), new(200*time.Millisecond)
		if stock {
			return must(manager.New(a.user.Config(), opts))
		}
		return must(peering.NewManager(a.user.Config(), opts, peering.Options{}))
	}
	newPeer := func(mgr manager.Manager) *peering.Peer {
		peer := must(peering.New(mgr, peering.Options{
			Name: a.key.Name, Namespace: a.key.Namespace,
			LeaseDuration: shortLease, RenewDeadline: 3 * time.Second, RenewInterval: 200 * time.Millisecond,
		}))
		Expect(mgr.Add(peer)).To(Succeed())
		return peer
	}
	both := []TableEntry{Entry("on stock", true), Entry("on Tenure", false)}

	It("a peer from New ends its manager after a lost Lease, although work returns while the last lines are logged", func() {
		proxy := must(cluster.NewProxy(a.user.Config()))
		DeferCleanup(proxy.Close)
		opts := managerOptions(a.key)
		opts.LeaderElection = false
		logging := make(chan struct{})
		opts.Logger = funcr.New(func(_, line string) {
			if strings.Contains(line, "the peer has stopped") {
				close(logging)
				time.Sleep(300 * time.Millisecond)
			}
		}, funcr.Options{})
		mgr := must(manager.New(proxy.Config(), opts))
		peer := newPeer(mgr)
		Expect(peer.Manager().Add(plainRunnable(func(ctx context.Context) error {
			<-ctx.Done()
			<-logging
			return nil
		}))).To(Succeed())
		_, result := runInBackground(mgr)
		Eventually(peer.Active).Should(BeTrue())
		proxy.Cut(onLeases())
		Eventually(peer.Status).Should(HaveField("State", peering.StateStopped))
		Eventually(result).Should(Receive(MatchError(peering.ErrLeaseLost)))
	})

	It("a peer from New waits for its work as long as the manager's GracefulShutdownTimeout says", func() {
		opts := managerOptions(a.key)
		opts.LeaderElection, opts.GracefulShutdownTimeout = false, new(time.Second)
		mgr := must(manager.New(a.user.Config(), opts))
		peer := newPeer(mgr)
		finish, letFinish := latch()
		defer letFinish()
		Expect(peer.Manager().Add(plainRunnable(func(context.Context) error {
			<-finish
			return nil
		}))).To(Succeed())
		cancel, _ := runInBackground(mgr)
		Eventually(peer.Active).Should(BeTrue())
		cancel()
		Eventually(peer.Status, 20*time.Second).Should(HaveField("State", peering.StateStopped), "its own default is 30 s")
	})

	DescribeTable("a kind that can no longer be listed, and that no controller watches,", func(ctx SpecContext, stock, handled bool) {
		holder := a.lead("holder")
		mgr := newManager(stock)
		informer := must(mgr.GetCache().GetInformer(ctx, &corev1.ConfigMap{}))
		var calls atomic.Int32
		if handled {
			must(informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{}))
			Expect(builder.ControllerManagedBy(mgr).For(&testapi.Widget{}).Complete(counting[reconcile.Request](&calls))).To(Succeed())
			a.createWidget(ctx, "w")
		} else {
			Expect(mgr.Add(plainRunnable(func(ctx context.Context) error {
				if mgr.GetCache().WaitForCacheSync(ctx) {
					calls.Add(1)
				}
				return nil
			}))).To(Succeed())
		}
		runInBackground(mgr)
		Eventually(informer.HasSynced).Should(BeTrue())
		time.Sleep(500 * time.Millisecond)
		Expect(a.user.Revoke(ctx, a.grant(configMapRule))).To(Succeed())
		Expect(holder.stop()).To(Succeed())
		Eventually(calls.Load).ShouldNot(BeZero())
	},
		Entry("holds up no controller if it has a handler, on stock", true, true),
		Entry("holds up no controller if it has a handler, on Tenure", false, true),
		Entry("holds up no WaitForCacheSync, on stock", true, false),
		Entry("holds up no WaitForCacheSync, on Tenure", false, false))

	DescribeTable("a source that was added to a running controller stops when the drain begins", func(stock bool) {
		mgr := newManager(stock)
		var calls atomic.Int32
		c := must(builder.ControllerManagedBy(mgr).For(&corev1.ConfigMap{}).Build(counting[reconcile.Request](&calls)))
		finish, letFinish := latch()
		defer letFinish()
		Expect(mgr.Add(plainRunnable(func(context.Context) error { <-finish; return nil }))).To(Succeed())
		cancel, _ := runInBackground(mgr)
		Eventually(calls.Load).ShouldNot(BeZero())
		var consuming context.Context
		Expect(c.Watch(source.Func(func(ctx context.Context, _ requestQueue) error { consuming = ctx; return nil }))).To(Succeed())
		cancel()
		Eventually(consuming.Done(), 20*time.Second).Should(BeClosed())
	}, both)

	DescribeTable("each of many objects is reconciled once at the start, although two sources name it", func(ctx SpecContext, stock bool) {
		const count = 1000
		var creating sync.WaitGroup
		for worker := range 10 {
			creating.Go(func() {
				defer GinkgoRecover()
				for i := worker; i < count; i += 10 {
					Expect(cluster.Client().Create(ctx, a.configMap(fmt.Sprint("c", i), ""))).To(Succeed())
				}
			})
		}
		creating.Wait()
		a.createWidget(ctx, "w")
		holder := a.lead("holder")
		mgr := newManager(stock)
		var calls atomic.Int32
		Expect(builder.ControllerManagedBy(mgr).For(&corev1.ConfigMap{}).
			Watches(&testapi.Widget{}, handler.EnqueueRequestsFromMapFunc(func(context.Context, client.Object) (all []reconcile.Request) {
				for i := range 300 {
					all = append(all, reconcile.Request{NamespacedName: types.NamespacedName{Namespace: a.key.Namespace, Name: fmt.Sprint("c", i)}})
				}
				return all
			})).Complete(counting[reconcile.Request](&calls))).To(Succeed())
		runInBackground(mgr)
		if !stock {
			Eventually(mgr.(*peering.Manager).Peer().ReadinessCheck()).WithArguments((*http.Request)(nil)).Should(Succeed())
		}
		Expect(holder.stop()).To(Succeed())
		Eventually(calls.Load).Should(BeNumerically(">", count))
		Consistently(calls.Load, time.Second).Should(BeEquivalentTo(count + 1))
	}, both)
})
