package nsselector_test

import (
	"context"
	"errors"
	"net/http"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenure-operator/tenure/internal/channels"
	"github.com/tenure-operator/tenure/internal/seam"
	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/nsselector"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
	"github.com/tenure-operator/tenure/pkg/timers"
)

var _ = inBothModes("A namespace that is deselected", func() {
	var (
		name     string
		draining = beIn(nsselector.StateDraining, nsselector.ReasonDeselected)
	)
	BeforeEach(func() { name = newNamespace() })

	It("fails a queued request, with no NotFound and no Delete event", func() {
		widget := newWidget(name, "queued")
		began, proceed, results := make(chan struct{}, 10), make(chan struct{}), make(chan error, 100)
		op := newOperator(everywhere.Config(), nsselector.Options{Labels: inGroup()})
		op.reconcile(func(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
			channels.Signal(began)
			until(proceed)(ctx)
			err := op.get(widget)
			results <- err
			return reconcile.Result{}, err
		})
		heard := op.listen(&testapi.Widget{})
		op.start()
		Eventually(began).Should(Receive())

		unlabel(name)
		Eventually(op.Namespaces).Should(BeEmpty())
		close(proceed)
		Eventually(results).Should(Receive(And(MatchError(nsselector.ErrNotSelected), Not(Satisfy(apierrors.IsNotFound)))))
		Eventually(results).Should(Receive(MatchError(nsselector.ErrNotSelected)), "it is retried")
		Eventually(heard.all).Should(HaveExactElements("add queued", "deselected "+name, "dropped "+name))

		By("leaving the error for a namespace that may yet join open to a retry")
		_, err := op.list(client.InNamespace(newUnselectedNamespace()))
		Expect(err).To(MatchError(nsselector.ErrNotSelected))
		Expect(errors.Is(err, reconcile.TerminalError(nil))).To(BeFalse())
	})

	It("stops timers with that cause, and stays until their finalizers are gone", func() {
		widget := newWidget(name, "timed")
		began, causes, finish := make(chan struct{}, 10), make(chan error, 10), make(chan struct{})
		op := newOperator(everywhere.Config(), nsselector.Options{Labels: inGroup()})
		Expect(op.mgr.Add(must(timers.New(op.mgr, &testapi.Widget{}, func(ctx context.Context, _ *testapi.Widget) error {
			began <- struct{}{}
			<-ctx.Done()
			causes <- context.Cause(ctx)
			select {
			case <-finish:
			case <-time.After(time.Minute):
			}
			return nil
		}, timers.Options[*testapi.Widget]{Name: group, Schedule: timers.Every(time.Hour), Finalizer: "example.com/timer"})))).To(Succeed())
		op.start()
		Eventually(began).Should(Receive())

		unlabel(name)
		Eventually(causes).Should(Receive(MatchError(timers.ErrNamespaceLeft)))
		Eventually(op.statusOf(name)).Should(HaveField("Holders", ConsistOf(HaveField("Finalizer", "example.com/timer"))))
		close(finish)
		Eventually(op.Namespaces).Should(BeEmpty())
		Expect(finalizersOf(widget)()).To(BeEmpty())
	})

	It("stays while held, says by what, and keeps only new objects of the kind quiet", func() {
		held, plain := newWidget(name, "held", cleanupFinalizer), newWidget(name, "plain", "example.com/foreign")
		op := newOperator(everywhere.Config(), nsselector.Options{Labels: inGroup(), Hold: widgetHold, DrainLogPeriod: 200 * time.Millisecond})
		heard, gadgets := op.listen(&testapi.Widget{}), op.listen(&testapi.Gadget{})
		op.start()
		Eventually(heard.all).Should(HaveLen(2))
		heard.reset()

		unlabel(name)
		Eventually(op.statusOf(name)).Should(And(draining, HaveField("HolderCount", 1), HaveField("Holders", ConsistOf(nsselector.Holder{
			Kind: testapi.GroupVersion.WithKind("Widget").GroupKind(), Name: "held", Finalizer: cleanupFinalizer,
		}))))
		Expect(op.Selected(name)).To(BeFalse())
		Expect(op.Namespaces()).To(ConsistOf(name))

		setValue(newWidget(name, "late"), "edited")
		setValue(plain, "edited")
		Expect(admin.Create(ctx, &testapi.Gadget{ObjectMeta: objectMeta(name, "child")})).To(Succeed())
		Eventually(heard.all).Should(HaveExactElements("deselected "+name, "update plain=edited"))
		Eventually(gadgets.all).Should(HaveExactElements("deselected "+name, "add child"))
		Expect(op.list()).To(ConsistOf("held", "plain", "late"))
		Eventually(op.listen(&testapi.Widget{}).all).Should(ConsistOf("add held", "add plain=edited"))

		Eventually(logs.all).Should(ContainElement(And(ContainSubstring("still draining"), ContainSubstring(name), ContainSubstring(`"held"`))))
		Expect(testkit.Metric("tenure_nsselector_namespaces", "state", "Draining")).To(Equal(1.0))
		Expect(testkit.Metric("tenure_nsselector_longest_drain_seconds")).To(BeNumerically(">=", 0.2))
		Consistently(op.statusOf(name), pastSettling).Should(draining)

		release(held)
		Eventually(heard.all).Should(HaveExactElements("deselected "+name, "update plain=edited", "update held", "dropped "+name))
		Expect(testkit.Metric("tenure_nsselector_longest_drain_seconds")).To(BeZero())
	})

	It("announces the quiet objects, and no others, when it is selected again", func() {
		held := newWidget(name, "held", cleanupFinalizer)
		proxy := proxyFor(everywhere)
		op := newOperator(proxy.Config(), nsselector.Options{Labels: inGroup(), Hold: widgetHold})
		heard := op.listen(&testapi.Widget{})
		op.start()
		unlabel(name)
		Eventually(op.statusOf(name)).Should(draining)
		newWidget(name, "late")
		Expect(admin.Delete(ctx, newWidget(name, "fleeting"))).To(Succeed())
		setValue(held, "edited")
		Eventually(heard.all).Should(ContainElement("update held=edited"))

		label(name)
		Eventually(heard.all).Should(HaveExactElements("add held", "deselected "+name, "update held=edited", "reselected "+name, "add late"))
		Expect(op.statusOf(name)()).To(And(beActive(), HaveField("Holders", BeEmpty()), HaveField("DrainingSince", BeZero())))
		Expect(proxy.Count(widgetsIn(name, "watch"))).To(Equal(1))
	})

	It("is no longer surveyed or probed once it is selected again, whatever is held", func() {
		newWidget(name, "held", cleanupFinalizer)
		Expect(admin.Delete(ctx, newWidget(name, "stuck", "example.com/foreign"))).To(Succeed())
		proxy := proxyFor(everywhere)
		op := newOperator(proxy.Config(), nsselector.Options{Labels: inGroup(), Hold: widgetHold})
		op.listen(&testapi.Widget{})
		op.start()
		unlabel(name)
		expectProbesUntil(proxy, func() {
			label(name)
			Eventually(op.statusOf(name)).Should(beActive())
		})
	})

	It("is not held, and stops no timer, for a kind that does not follow the selection", func() {
		fixed := newUnselectedNamespace()
		widget := newWidget(fixed, "fixed")
		var ran journal
		op := newOperator(everywhere.Config(), nsselector.Options{Labels: inGroup()}, func(opts *cache.Options) {
			opts.ByObject = map[client.Object]cache.ByObject{widget: {Namespaces: map[string]cache.Config{fixed: {}, name: {}}}}
		})
		Expect(op.mgr.Add(must(timers.New(op.mgr, &testapi.Widget{}, func(_ context.Context, widget *testapi.Widget) error {
			ran.add(widget.Name)
			return nil
		}, timers.Options[*testapi.Widget]{Name: group, Schedule: timers.Every(time.Hour), Finalizer: cleanupFinalizer})))).To(Succeed())
		newWidget(name, "selected")
		op.start()
		Eventually(ran.all).Should(ConsistOf("fixed", "selected"))

		scope := op.cache.(seam.NamespaceScope)
		Expect(scope.AddHold(widget, cleanupFinalizer)).To(Succeed())
		Expect(op.Select([]string{"none"}, nil)).To(Succeed())
		Expect(op.Namespaces()).To(BeEmpty())

		By("needing no right to a cluster-scoped kind that is held")
		Expect(scope.AddHold(&corev1.Node{}, cleanupFinalizer)).To(Succeed())
		Expect(op.Select(nil, inGroup())).To(Succeed())
		Expect(op.Namespaces()).To(ConsistOf(name))
		unlabel(name)
		Eventually(op.Namespaces).Should(BeEmpty())
		Expect(logs.all()).NotTo(ContainElement(ContainSubstring("degraded")))
	})

	It("cleans up after a held object that came during the drain", func() {
		first := newWidget(name, "first", cleanupFinalizer)
		op := newOperator(everywhere.Config(), nsselector.Options{Labels: inGroup(), Hold: widgetHold}).finalize(atOnce).start()
		Expect(op.get(first)).To(Succeed())
		unlabel(name)
		Eventually(op.statusOf(name)).Should(draining)
		late := newWidget(name, "late", cleanupFinalizer)
		Expect(admin.Delete(ctx, first)).To(Succeed())
		Expect(admin.Delete(ctx, late)).To(Succeed())
		Eventually(isGone(late)).Should(BeTrue())
		Eventually(op.Namespaces).Should(BeEmpty())
	})

	It("trusts neither a cache that lags nor a live read that fails", func() {
		proxy := proxyFor(everywhere)
		op := newOperator(proxy.Config(), nsselector.Options{Labels: inGroup(), Hold: widgetHold})
		op.listen(&testapi.Widget{})
		op.start()
		Eventually(open(proxy, widgetsIn(name, "watch"))).Should(Equal(1))
		proxy.Stall(widgetsIn(name, "watch"))
		failure := proxy.Fail(widgetsIn(name, "list"), http.StatusServiceUnavailable)
		unseen := newWidget(name, "unseen", cleanupFinalizer)

		unlabel(name)
		Eventually(op.statusOf(name)).Should(beIn(nsselector.StateDegraded, nsselector.ReasonUnavailable))
		Expect(failure.Hits()).To(BeNumerically(">", 0))
		failure.Heal()
		Eventually(op.statusOf(name)).Should(And(draining, HaveField("Holders", ConsistOf(HaveField("Name", "unseen")))))
		Expect(op.list()).To(BeEmpty())
		release(unseen)
		Eventually(op.Namespaces).Should(BeEmpty())
	})

	It("honours a hold that is added late, for a kind with no informer", func() {
		held := newWidget(name, "held", cleanupFinalizer)
		op := newOperator(everywhere.Config(), nsselector.Options{Labels: inGroup()}).start()
		scope := op.cache.(seam.NamespaceScope)
		Expect(scope.AddHold(&testapi.Widget{}, cleanupFinalizer)).To(Succeed())
		Expect(scope.AddHold(metadataOf("Widget"), cleanupFinalizer)).To(Succeed())
		Expect(scope.AddHold(namespace(""), cleanupFinalizer)).To(Succeed())
		Expect(scope.AddHold(&testapi.Widget{}, "")).To(MatchError(ContainSubstring("Finalizer")))

		unlabel(name)
		Eventually(op.statusOf(name)).Should(And(draining, HaveField("HolderCount", 1)))
		Expect([]bool{scope.Selected(name), scope.Selected("")}).To(Equal([]bool{false, true}))
		release(held)
		Eventually(op.Namespaces).Should(BeEmpty())
	})

	It("is not held by objects that the cache's selector excludes", func() {
		newWidget(name, "theirs", cleanupFinalizer)
		op := newOperator(everywhere.Config(), nsselector.Options{Labels: inGroup(), Hold: widgetHold}, func(opts *cache.Options) {
			opts.DefaultLabelSelector = labels.SelectorFromSet(labels.Set{"owner": "us"})
		}).start()
		Expect(op.Namespaces()).To(ConsistOf(name))
		unlabel(name)
		Eventually(op.Namespaces).Should(BeEmpty())
	})

	itFallsBack("goes when its rights go with its label and nothing holds it", func() {
		rights := tenuretest.Grant{Namespace: name, Rules: operatorRules}
		user := newUser(tenuretest.Grant{Rules: namespaceRules}, rights)
		proxy := proxyFor(user)
		op := newOperator(proxy.Config(), nsselector.Options{Labels: inGroup(), Hold: widgetHold}).start()
		Expect(op.list()).To(BeEmpty())
		Expect(user.Revoke(ctx, rights)).To(Succeed())
		unlabel(name)
		Eventually(op.Namespaces).Should(BeEmpty())
		Expect(proxy.Answered(widgetsIn(name, "list"), http.StatusForbidden)).To(BeNumerically(">", 0))
	})

	itFallsBack("stays when its rights go while a live read shows it held", func() {
		held := newWidget(name, "held", cleanupFinalizer)
		rights := tenuretest.Grant{Namespace: name, Rules: operatorRules}
		user := newUser(tenuretest.Grant{Rules: namespaceRules}, rights)
		op := newOperator(user.Config(), nsselector.Options{Labels: inGroup(), Hold: widgetHold}).start()
		unlabel(name)
		Eventually(op.statusOf(name)).Should(HaveField("HolderCount", 1))
		Expect(user.Revoke(ctx, rights)).To(Succeed())
		Eventually(op.statusOf(name)).Should(beIn(nsselector.StateDegraded, nsselector.ReasonAccessLost))

		release(held)
		Expect(user.Grant(ctx, rights)).To(Succeed())
		Eventually(op.Namespaces).Should(BeEmpty())
	})

	It("passes to another deployment without draining", func() {
		widget := newWidget(name, "moved", cleanupFinalizer)
		anyShard, second := must(labels.Parse("group")), labels.SelectorFromSet(labels.Set{"group": group + "-2"})
		from := newOperator(everywhere.Config(), nsselector.Options{Labels: inGroup(), HandOver: anyShard, Hold: widgetHold}).finalize(atOnce).start()
		to := newOperator(everywhere.Config(), nsselector.Options{Labels: second, HandOver: anyShard, Hold: widgetHold}).finalize(atOnce).start()
		Expect(from.get(widget)).To(Succeed())

		patch(namespace(name), `{"metadata":{"labels":{"group":%q}}}`, group+"-2")
		Eventually(from.Namespaces).Should(BeEmpty())
		Eventually(to.statusOf(name)).Should(beActive())

		By("still draining when no deployment takes it")
		unlabel(name)
		Eventually(to.statusOf(name)).Should(And(draining, HaveField("HolderCount", 1)))
		Expect(from.Namespaces()).To(BeEmpty())
	})
})
