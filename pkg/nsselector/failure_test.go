package nsselector_test

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenure-operator/tenure/internal/seam"
	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/nsselector"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
)

// patient keeps a stalled namespace Syncing for as long as a spec lasts.
const patient = 10 * time.Minute

func inBackground(fn func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- fn() }()
	return result
}

var _ = inBothModes("A failure", func() {
	namespaceList := tenuretest.Match{Verbs: []string{"list"}, Path: "/api/v1/namespaces?"}

	itFallsBack("to read outside the selection starts no watch of that kind inside it", func() {
		served, elsewhere := newNamespace(), newUnselectedNamespace()
		proxy := proxyFor(newUser(tenuretest.Grant{Rules: namespaceRules}, tenuretest.Grant{Namespace: served, Rules: operatorRules}))
		op := newOperator(proxy.Config(), nsselector.Options{Labels: inGroup()}).start()

		Expect(op.cache.Get(ctx, client.ObjectKey{Namespace: elsewhere, Name: "own"}, &corev1.Secret{})).To(MatchError(nsselector.ErrNotSelected))
		Expect(op.cache.List(ctx, &corev1.SecretList{}, client.InNamespace(elsewhere))).To(MatchError(nsselector.ErrNotSelected))
		Expect(op.list()).To(BeEmpty())
		Eventually(op.statusOf(served)).Should(beActive())
		Expect(proxy.Count(tenuretest.Match{Path: "/secrets"})).To(BeZero())
	})

	itFallsBack("of rights in one namespace spares the others, and heals with no restart", func() {
		allowed, refused := newNamespace(), newNamespace()
		newWidget(allowed, "a")
		hidden := newWidget(refused, "b")
		user := newUser(tenuretest.Grant{Rules: namespaceRules}, tenuretest.Grant{Namespace: allowed, Rules: operatorRules})
		proxy := proxyFor(user)
		var (
			reconciled journal
			reported   atomic.Int32
		)
		op := newOperator(proxy.Config(), nsselector.Options{Labels: inGroup(), SyncTimeout: patient}, func(opts *cache.Options) {
			opts.DefaultWatchErrorHandler = func(context.Context, *toolscache.Reflector, error) { reported.Add(1) }
		}).reconcile(func(_ context.Context, request reconcile.Request) (reconcile.Result, error) {
			reconciled.add(request.Name)
			return reconcile.Result{}, nil
		}).start()

		Eventually(reconciled.all).Should(ConsistOf("a"))
		Expect(op.statusOf(refused)()).To(And(beIn(nsselector.StateDegraded, nsselector.ReasonForbidden), failWith("widgets")))
		Expect(op.get(hidden)).To(Satisfy(apierrors.IsForbidden))
		Expect(op.list()).Error().To(And(MatchError(nsselector.ErrIncomplete), MatchError(ContainSubstring(refused))))
		Expect(op.mgr.GetClient().List(ctx, &testapi.WidgetList{}, nsselector.AllowPartial())).To(Succeed())
		Expect(op.list(nsselector.AllowPartial())).To(ConsistOf("a"))
		Expect(op.ready()).To(Succeed())
		Expect(testkit.Metric("tenure_nsselector_namespaces", "state", "Degraded")).To(Equal(1.0))
		Eventually(testkit.Metric).WithArguments("tenure_nsselector_watches").Should(Equal(1.0))
		Expect(testkit.Metric("tenure_nsselector_errors_total", "operation", "watch")).To(BeNumerically(">", 0))
		Eventually(reported.Load).ShouldNot(BeZero())

		rights := tenuretest.Grant{Namespace: refused, Rules: operatorRules}
		Expect(user.Grant(ctx, rights)).To(Succeed())
		Eventually(reconciled.all).Should(ConsistOf("a", "b"))
		Eventually(op.statusOf(refused)).Should(beActive())

		By("serving the last contents while access is lost")
		Expect(user.Revoke(ctx, rights)).To(Succeed())
		proxy.Cut(widgetsIn(refused, "watch")).Heal()
		Eventually(op.statusOf(refused)).Should(beIn(nsselector.StateDegraded, nsselector.ReasonAccessLost))
		newWidget(refused, "c")
		Expect(op.list()).To(ConsistOf("a", "b"))
		Expect(user.Grant(ctx, rights)).To(Succeed())
		Eventually(reconciled.all).Should(ConsistOf("a", "b", "c"))
		Eventually(op.statusOf(refused)).Should(beActive())
	})

	itFallsBack("of permissions that were never there does not count as a loss while a grant takes effect", func() {
		name := newNamespace()
		user := newUser(tenuretest.Grant{Rules: namespaceRules})
		proxy := proxyFor(user)
		op := newOperator(proxy.Config(), nsselector.Options{Labels: inGroup(), SyncTimeout: patient})
		op.listen(&testapi.Widget{})
		op.start()
		Eventually(op.statusOf(name)).Should(beIn(nsselector.StateDegraded, nsselector.ReasonForbidden))

		watch := proxy.Stall(widgetsIn(name, "watch"))
		Expect(user.Grant(ctx, tenuretest.Grant{Namespace: name, Rules: operatorRules})).To(Succeed())
		Eventually(watch.Hits).ShouldNot(BeZero())
		Expect(op.statusOf(name)()).NotTo(HaveField("Reason", nsselector.ReasonAccessLost))
		watch.Heal()
		Eventually(op.statusOf(name)).Should(beActive())
	})

	itFallsBack("of rights in every namespace lets the manager start, unready", func() {
		name := newNamespace()
		user := newUser(tenuretest.Grant{Rules: namespaceRules})
		op := newOperator(user.Config(), nsselector.Options{Labels: inGroup(), PartialLists: true})
		op.listen(&testapi.Widget{})
		Expect(op.ready()).To(MatchError(ContainSubstring("not started")))
		op.start()
		Eventually(op.cache.(seam.Server).CanServe).Should(Satisfy(apierrors.IsForbidden))
		Expect(op.list()).To(BeEmpty())

		Expect(user.Grant(ctx, tenuretest.Grant{Namespace: name, Rules: operatorRules})).To(Succeed())
		Eventually(op.ready).Should(Succeed())
		Expect(op.stop()).To(Succeed())
		Expect(op.ready()).To(MatchError(ContainSubstring("stopped")))
	})

	It("to answer, in some of many new namespaces, disturbs neither the old ones nor the other new ones", func() {
		old := newNamespace()
		resident := newWidget(old, "resident")
		proxy := proxyFor(everywhere)
		op := newOperator(proxy.Config(), nsselector.Options{Labels: inGroup(), SyncTimeout: patient})
		heard := op.listen(&testapi.Widget{})
		op.start()

		var stalls []*tenuretest.Fault
		want := []string{"add resident", "update resident=edited"}
		for i := range 20 {
			name := newUnselectedNamespace()
			widget := newWidget(name, fmt.Sprint("w", i))
			if i < 5 {
				stalls = append(stalls, proxy.Stall(widgetsIn(name)))
			} else {
				want = append(want, "add "+widget.Name)
			}
			label(name)
		}
		for _, stall := range stalls {
			Eventually(stall.Hits).Should(Equal(1))
		}
		setValue(resident, "edited")
		Eventually(heard.all).Should(ConsistOf(want))
		Expect(op.get(resident)).To(Succeed())
		Expect(op.list(client.InNamespace(old))).To(ConsistOf("resident"))
		Eventually(testkit.Metric).WithArguments("tenure_nsselector_namespaces", "state", "Syncing").Should(Equal(5.0))
		Expect(op.ready()).To(Succeed())

		proxy.Heal()
		Eventually(heard.all).Should(HaveLen(len(want) + 5))
		Expect(proxy.Count(feedOf(old))).To(Equal(2), "one list and one watch")
	})

	It("to answer yet makes reads wait, never miss", func() {
		fast, slow := newNamespace(), newNamespace()
		newWidget(fast, "a")
		awaited := newWidget(slow, "b")
		proxy := proxyFor(everywhere)
		op := newOperator(proxy.Config(), nsselector.Options{Labels: inGroup(), SyncTimeout: patient})
		directory, objects := proxy.Stall(namespaceList), proxy.Stall(feedOf(slow))
		Expect(op.get(awaited)).To(BeAssignableToTypeOf(&cache.ErrCacheNotStarted{}))
		op.launch()
		Eventually(directory.Hits).Should(Equal(1))

		var names []string
		got := inBackground(func() error { return op.get(awaited) })
		listed := inBackground(func() (err error) { names, err = op.list(); return err })
		returned := func() int { return len(got) + len(listed) }
		Consistently(returned).Should(BeZero())
		directory.Heal()
		Eventually(objects.Hits).Should(Equal(1))
		Consistently(returned).Should(BeZero())

		hurried, cancel := context.WithTimeout(ctx, time.Millisecond)
		defer cancel()
		Expect(op.cache.Get(hurried, client.ObjectKeyFromObject(awaited), awaited)).To(MatchError(context.DeadlineExceeded))
		Expect(op.cache.List(hurried, &testapi.WidgetList{})).To(MatchError(nsselector.ErrIncomplete))

		objects.Heal()
		Eventually(got).Should(Receive(Succeed()))
		Eventually(listed).Should(Receive(Succeed()))
		Expect(names).To(ConsistOf("a", "b"))
	})

	It("to answer at all, or a 404 for the kind, ends the wait without looking like a missing object", func() {
		silent, unserved := newNamespace(), newNamespace()
		proxy := proxyFor(everywhere)
		op := newOperator(proxy.Config(), nsselector.Options{Labels: inGroup(), SyncTimeout: 500 * time.Millisecond})
		op.listen(&testapi.Widget{})
		op.listen(&corev1.Node{}) // Cluster-scoped and refused, which must not hold up the start either.
		stall, missing := proxy.Stall(widgetsIn(silent)), proxy.Fail(widgetsIn(unserved), http.StatusNotFound)
		op.startWithOwnLists(silent, unserved)
		Eventually(missing.Hits).Should(BeNumerically(">", 1))

		Eventually(op.statusOf(silent)).Should(beIn(nsselector.StateDegraded, nsselector.ReasonUnavailable))
		Expect(op.list(client.InNamespace(silent))).Error().To(Satisfy(apierrors.IsTimeout))
		Expect(op.get(&testapi.Widget{ObjectMeta: objectMeta(unserved, "any")})).To(And(HaveOccurred(), Not(Satisfy(apierrors.IsNotFound))))
		Expect(op.list()).Error().To(And(MatchError(nsselector.ErrIncomplete), Not(Satisfy(apierrors.IsNotFound))))
		Expect(op.ready()).To(MatchError(ContainSubstring("cluster-scoped")))
		Eventually(stall.Hits).Should(Equal(1))

		proxy.Heal()
		Eventually(op.Status).Should(HaveField("Namespaces", HaveEach(beActive())))
	})

	It("of a watch to resume delivers what was missed, and nothing else", Serial, func() {
		name := newNamespace()
		gadget := func(gadgetName string) *testapi.Gadget {
			return &testapi.Gadget{ObjectMeta: objectMeta(name, gadgetName)}
		}
		for _, each := range []string{"same", "edited", "removed", "replaced"} {
			Expect(admin.Create(ctx, gadget(each))).To(Succeed())
		}
		proxy, watch := proxyFor(everywhere), tenuretest.Match{Path: "/gadgets"}
		op := newOperator(proxy.Config(), nsselector.Options{Labels: inGroup()})
		heard := op.listen(&testapi.Gadget{})
		op.start()
		Eventually(heard.all).Should(HaveLen(4))
		Eventually(open(proxy, tenuretest.Match{Verbs: []string{"watch"}, Path: "/gadgets"})).Should(Equal(1))
		setValue(gadget("same"), "seen") // A watch that has had an event resumes instead of relisting.
		Eventually(heard.all).Should(HaveLen(5))
		heard.reset()

		Expect(proxy.ExpireWatches(ctx, watch, func() {
			setValue(gadget("edited"), "new")
			Expect(admin.Delete(ctx, gadget("removed"))).To(Succeed())
			Expect(admin.Delete(ctx, gadget("replaced"))).To(Succeed())
			Expect(admin.Create(ctx, gadget("replaced"))).To(Succeed())
		})).To(Succeed())
		Eventually(heard.all).Should(HaveExactElements("update edited", "delete replaced unseen", "add replaced", "delete removed unseen"))
		Expect(proxy.Answered(watch, http.StatusGone)).To(Equal(1))
	})

	It("of the whole connection leaves the cache ready and readable, and loses no event", func() {
		name := newNamespace()
		widget := newWidget(name, "a")
		proxy := proxyFor(everywhere)
		op := newOperator(proxy.Config(), nsselector.Options{Labels: inGroup()})
		heard := op.listen(widget)
		op.start()
		Eventually(op.ready).Should(Succeed())

		outage := proxy.Fail(tenuretest.Match{}, http.StatusTooManyRequests)
		proxy.Cut(tenuretest.Match{}).Heal()
		Eventually(op.statusOf(name)).Should(beIn(nsselector.StateDegraded, nsselector.ReasonUnavailable))
		Eventually(op.Status).Should(failWith("watching namespaces"))
		Expect(op.ready()).To(Succeed())
		Expect(op.list()).To(ConsistOf("a"))
		setValue(widget, "edited")
		newWidget(newNamespace(), "b")

		Expect(outage.Hits()).To(BeNumerically(">", 1))
		outage.Heal()
		Eventually(heard.all).Should(ConsistOf("add a", "update a=edited", "add b"))
		Eventually(op.Status).Should(And(HaveField("LastError", Succeed()), HaveField("Namespaces", HaveEach(beActive()))))
	})

	It("of the API server shows in every namespace, and each recovers once it is back", Serial, func() {
		const count = 40
		var names []string
		for n := range count {
			names = append(names, fmt.Sprint(group, "-", n))
		}
		op := newOperator(newUser(tenuretest.Grant{Rules: operatorRules}).Config(), nsselector.Options{Patterns: names})
		heard := op.listen(&testapi.Widget{})
		op.start()
		watches := func() float64 { return testkit.Metric("tenure_nsselector_watches") }
		Eventually(watches).Should(BeEquivalentTo(byMode(count, 1)))

		Expect(cluster.StopAPIServer()).To(Succeed())
		startAgain := sync.OnceValue(cluster.StartAPIServer)
		DeferCleanup(startAgain)
		Eventually(op.Status).Should(HaveField("Namespaces", HaveEach(beIn(nsselector.StateDegraded, nsselector.ReasonUnavailable))))
		Expect(watches()).To(BeZero())

		Expect(startAgain()).To(Succeed())
		Eventually(func() error { return admin.Create(ctx, namespace(names[0])) }).Should(Succeed())
		newWidget(names[0], "a")
		Eventually(heard.all).Should(ConsistOf("add a"))
		Eventually(op.Status).Should(HaveField("Namespaces", HaveEach(beActive())))
		Eventually(watches).Should(BeEquivalentTo(byMode(count, 1)))
	})

	Context("to list Namespaces", func() {
		itFallsBack("does not matter for names, even of a namespace that is made later", func() {
			now, later := newNamespace(), group+"-later"
			newWidget(now, "a")
			user := newUser(tenuretest.Grant{Namespace: now, Rules: operatorRules})
			op := newOperator(user.Config(), nsselector.Options{Patterns: []string{now + ", " + later + ","}})
			heard := op.listen(&testapi.Widget{})
			op.start()
			Eventually(heard.all).Should(ConsistOf("add a"))
			Expect(op.Status().LastError).To(Succeed())
			Eventually(op.ready).Should(Succeed())

			Expect(admin.Create(ctx, namespace(later))).To(Succeed())
			newWidget(later, "b")
			Expect(user.Grant(ctx, tenuretest.Grant{Namespace: later, Rules: operatorRules})).To(Succeed())
			Eventually(heard.all).Should(ConsistOf("add a", "add b"))
			Expect(op.list()).To(ConsistOf("a", "b"))

			By("trying again as soon as the selection needs it")
			Expect(op.Select([]string{group + "-*"}, nil)).To(Succeed())
			Expect(op.Status()).To(failWith("list and watch on namespaces"))
			Expect(user.Grant(ctx, tenuretest.Grant{Rules: namespaceRules})).To(Succeed())
			Eventually(op.statusOf(now)).Should(HaveField("UID", Not(BeEmpty())))
			Expect(heard.all()).To(HaveLen(2))
		})

		itPerNamespace("has a namespace probed only while an object waits for a finalizer", func() {
			name := newNamespace()
			newWidget(name, "held", cleanupFinalizer)
			leaving := newWidget(name, "leaving", cleanupFinalizer)
			user := newUser(tenuretest.Grant{Namespace: name, Rules: operatorRules})
			proxy := proxyFor(user)
			op := newOperator(proxy.Config(), nsselector.Options{Patterns: []string{name}, Hold: widgetHold})
			op.listen(leaving)
			op.start()
			Expect(admin.Delete(ctx, leaving)).To(Succeed())
			expectProbesUntil(proxy, func() {
				release(leaving)
				Eventually(op.list).Should(ConsistOf("held"))
			})
		})

		DescribeTable("is a clear error, until the right is granted", func(options func() nsselector.Options) {
			widget := newWidget(newNamespace(), "a")
			user := newUser(tenuretest.Grant{Rules: operatorRules})
			op := newOperator(user.Config(), options()).start()
			explained := MatchError(ContainSubstring("list and watch on namespaces"))
			Expect(op.Status().LastError).To(explained)
			Expect(op.ready()).To(explained)
			Expect(op.get(widget)).To(And(explained, Not(MatchError(nsselector.ErrNotSelected))))
			Expect(op.list()).Error().To(And(explained, MatchError(nsselector.ErrIncomplete)))
			Expect(logs.all()).To(ContainElement(ContainSubstring("list and watch on namespaces")))

			Expect(user.Grant(ctx, tenuretest.Grant{Rules: namespaceRules})).To(Succeed())
			Eventually(op.list).Should(ConsistOf("a"))
			Eventually(op.Status).Should(HaveField("LastError", Succeed()))
		},
			Entry("for globs", func() nsselector.Options { return nsselector.Options{Patterns: []string{group + "-*"}} }),
			Entry("for labels", func() nsselector.Options { return nsselector.Options{Labels: inGroup()} }),
		)
	})
})
