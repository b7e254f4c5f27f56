package nsselector_test

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/nsselector"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
	"github.com/tenure-operator/tenure/pkg/timers"
)

const foreignFinalizer, timerFinalizer = "example.com/foreign", "example.com/timer"

// homeGrant is what a scaffolded leader-election Role allows on ConfigMaps, as far as the record needs it.
var homeGrant = tenuretest.Grant{
	Namespace: metav1.NamespaceDefault,
	Rules:     []rbacv1.PolicyRule{testkit.Rule(corev1.Resource("configmaps"), "get", "list", "watch", "create", "update")},
}

// recordsOf returns the text of each record that the user keeps at home.
func recordsOf(user *tenuretest.User) func() []string {
	return func() (texts []string) {
		var all corev1.ConfigMapList
		Expect(admin.List(ctx, &all, client.InNamespace(metav1.NamespaceDefault))).To(Succeed())
		for _, each := range all.Items {
			if strings.HasPrefix(each.Name, user.ServiceAccount().Name+"-") {
				texts = append(texts, each.Data["namespaces.json"]+each.Data["dormancy.json"])
			}
		}
		return texts
	}
}

// naive adds a reconciler that was written for a stock cache. It notes each object that it works on.
func (o *operator) naive(worked *journal) *operator {
	api := o.mgr.GetClient()
	return o.reconcile(func(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
		widget := &testapi.Widget{}
		if err := api.Get(ctx, request.NamespacedName, widget); err != nil {
			return reconcile.Result{}, client.IgnoreNotFound(err)
		}
		patch := client.MergeFromWithOptions(widget.DeepCopy(), client.MergeFromWithOptimisticLock{})
		if widget.DeletionTimestamp == nil {
			worked.add("live " + widget.Name)
			if controllerutil.AddFinalizer(widget, cleanupFinalizer) {
				return reconcile.Result{}, api.Patch(ctx, widget, patch)
			}
			return reconcile.Result{RequeueAfter: 100 * time.Millisecond}, nil
		}
		var children testapi.GadgetList
		if err := api.List(ctx, &children, client.MatchingLabels{"parent": string(widget.UID)}); err != nil || len(children.Items) > 0 {
			worked.add("waiting " + widget.Name)
			return reconcile.Result{}, err
		}
		if !controllerutil.RemoveFinalizer(widget, cleanupFinalizer) {
			return reconcile.Result{}, nil
		}
		worked.add("finalized " + widget.Name)
		return reconcile.Result{}, api.Patch(ctx, widget, patch)
	})
}

func (o *operator) timed() *operator {
	GinkgoHelper()
	Expect(o.mgr.Add(must(timers.New(o.mgr, &testapi.Widget{}, func(context.Context, *testapi.Widget) error { return nil },
		timers.Options[*testapi.Widget]{Name: group, Schedule: timers.Every(time.Hour), Finalizer: timerFinalizer})))).To(Succeed())
	return o
}

var _ = inBothModes("With no option set, a deselected namespace", func() {
	var (
		name    string
		opts    nsselector.Options
		worked  *journal
		dormant = beIn(nsselector.StateDormant, nsselector.ReasonDeselected)
	)
	BeforeEach(func() { name, opts, worked = newNamespace(), nsselector.Options{Labels: inGroup()}, &journal{} })
	userWithHome := func() *tenuretest.User {
		return newUser(tenuretest.Grant{Rules: slices.Concat(namespaceRules, operatorRules)}, homeGrant)
	}
	expectFinalized := func(widget *testapi.Widget) {
		GinkgoHelper()
		Expect(admin.Delete(ctx, widget)).To(Succeed())
		Eventually(isGone(widget), "20s").Should(BeTrue())
	}

	itFallsBack("has its objects finalized when they are deleted, and is dropped after the last", func() {
		first, last := newWidget(name, "first"), newWidget(name, "last")
		proxy := proxyFor(newUser(tenuretest.Grant{Rules: namespaceRules}, tenuretest.Grant{Namespace: name, Rules: operatorRules}))
		op := newStandby(proxy.Config(), opts).naive(worked).start()
		Eventually(finalizersOf(first)).Should(HaveLen(1))
		Eventually(finalizersOf(last)).Should(HaveLen(1))
		unlabel(name)
		Eventually(op.Selected).WithArguments(name).Should(BeFalse())

		expectFinalized(first)
		Eventually(op.statusOf(name)).Should(And(dormant, HaveField("Holders", ConsistOf(HaveField("Name", "last")))))
		expectFinalized(last)
		Eventually(op.Namespaces).Should(BeEmpty())
		Eventually(open(proxy, tenuretest.Match{Path: "/widgets"})).Should(BeZero())
		Expect(op.Status().LastError).To(Succeed())
		Expect(op.ready()).To(Succeed())
		Expect(logs.all()).To(ContainElement(ContainSubstring("Cannot keep the record")))
		Expect(slices.DeleteFunc(logs.all(), func(line string) bool { return !strings.Contains(line, "record of namespaces") })).To(HaveLen(1))
	})

	It("has no events and no reads, but for an object that is being deleted, until it is selected again", func() {
		held, plain := newWidget(name, "held", cleanupFinalizer), newWidget(name, "plain")
		newWidget(name, "stays", cleanupFinalizer)
		op := newOperator(everywhere.Config(), opts)
		heard := op.listen(held)
		op.start()
		Eventually(heard.all).Should(HaveLen(3))
		heard.reset()

		unlabel(name)
		Eventually(op.statusOf(name), "20s").Should(And(dormant, HaveField("HolderCount", 2), HaveField("Selected", false)))
		Expect(testkit.Metric("tenure_nsselector_namespaces", "state", "Dormant")).To(Equal(1.0))
		Expect(testkit.Metric("tenure_nsselector_longest_drain_seconds")).To(BeZero())
		setValue(held, "edited")
		newWidget(name, "new")
		Expect(op.get(held)).To(MatchError(nsselector.ErrNotSelected))
		Expect(op.list(client.InNamespace(name))).Error().To(MatchError(nsselector.ErrNotSelected))
		Expect(op.list()).To(BeEmpty())

		Expect(admin.Delete(ctx, held)).To(Succeed())
		Eventually(heard.all).Should(HaveExactElements("deselected "+name, "dropped "+name, "add held=edited"))
		Expect(op.get(plain)).To(Succeed())
		Expect(op.list(client.InNamespace(name))).To(HaveLen(4))
		Expect(op.list()).To(ConsistOf("held"))
		Eventually(op.listen(held).all).Should(ConsistOf("add held=edited"))
		heard.reset()
		setValue(plain, "edited")
		release(held)
		Eventually(heard.all).Should(HaveExactElements("delete held=edited"))
		Expect(op.get(plain)).To(MatchError(nsselector.ErrNotSelected))

		heard.reset()
		label(name)
		Eventually(heard.all).Should(ConsistOf("add plain=edited", "add stays", "add new"))
		Eventually(op.statusOf(name)).Should(beActive())
	})

	It("is not kept by the finalizers of Kubernetes itself", func() {
		newWidget(name, "a", metav1.FinalizerDeleteDependents, "kubernetes.io/pvc-protection", "batch.kubernetes.io/job-tracking")
		proxy := proxyFor(everywhere)
		op := newOperator(proxy.Config(), opts)
		op.listen(&testapi.Widget{})
		op.start()
		unlabel(name)
		Eventually(op.Selected).WithArguments(name).Should(BeFalse())
		Consistently(op.Namespaces, 2*pastSettling).Should(BeEmpty())
		Eventually(testkit.Metric).WithArguments("tenure_nsselector_watches").Should(Equal(byMode(0.0, 1.0)))
	})

	It("leaves another operator's finalizer, and the live objects while that keeps one waiting", func() {
		stuck, live := newWidget(name, "stuck", foreignFinalizer), newWidget(name, "live", foreignFinalizer)
		op := newOperator(everywhere.Config(), opts).naive(worked).start()
		Eventually(finalizersOf(stuck)).Should(HaveLen(2))
		Eventually(finalizersOf(live)).Should(HaveLen(2))
		Expect(admin.Delete(ctx, stuck)).To(Succeed())
		Eventually(finalizersOf(stuck)).Should(ConsistOf(foreignFinalizer))

		unlabel(name)
		Eventually(op.statusOf(name), "20s").Should(dormant)
		time.Sleep(moment)
		worked.reset()
		setValue(live, "edited")
		Consistently(worked.all).Should(BeEmpty())
		Expect(admin.Delete(ctx, live)).To(Succeed())
		Eventually(finalizersOf(live)).Should(ConsistOf(foreignFinalizer))
		Expect(op.statusOf(name)()).To(dormant)
		release(stuck)
		release(live)
		Eventually(op.Namespaces).Should(BeEmpty())
	})

	It("finishes a clean-up that lists across namespaces, and waits for a child to go", func() {
		widget := newWidget(name, "parent", cleanupFinalizer)
		child := &testapi.Gadget{ObjectMeta: objectMeta(name, "child")}
		child.Labels = map[string]string{"parent": string(widget.UID)}
		Expect(admin.Create(ctx, child)).To(Succeed())
		op := newOperator(everywhere.Config(), opts).naive(worked).start()
		Eventually(worked.all).ShouldNot(BeEmpty())
		unlabel(name)
		Eventually(op.statusOf(name), "20s").Should(dormant)

		Expect(admin.Delete(ctx, widget)).To(Succeed())
		Eventually(worked.all).Should(ContainElement("waiting parent"))
		Consistently(isGone(widget)).Should(BeFalse())
		Expect(admin.Delete(ctx, child)).To(Succeed())
		Eventually(isGone(widget)).Should(BeTrue())
	})

	DescribeTable("has no live object worked on while another is being deleted", func(first func(string, reconcile.Request) client.ObjectKey, ends bool) {
		home, live, stuck := newNamespace(), newWidget(name, "live"), newWidget(name, "stuck", foreignFinalizer)
		newWidget(home, "settings")
		Expect(admin.Delete(ctx, stuck)).To(Succeed())
		op := newOperator(everywhere.Config(), opts)
		op.reconcile(func(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
			if request.Name != live.Name {
				return reconcile.Result{}, nil
			}
			worked.add("called")
			_ = op.cache.Get(ctx, first(home, request), &testapi.Widget{})
			if err := op.cache.Get(ctx, request.NamespacedName, &testapi.Widget{}); err != nil {
				return reconcile.Result{}, err
			}
			worked.add("live")
			return reconcile.Result{RequeueAfter: 50 * time.Millisecond}, nil
		}).start()
		Eventually(worked.all).Should(ContainElement("live"))
		unlabel(name)
		Eventually(op.statusOf(name), "20s").Should(dormant)
		time.Sleep(moment)
		worked.reset()
		Consistently(worked.all, pastSettling).ShouldNot(ContainElement("live"))
		if ends {
			Expect(worked.all()).To(BeEmpty())
		}
	},
		Entry("if a wrapper of the reconciler reads it first", func(_ string, request reconcile.Request) client.ObjectKey { return request.NamespacedName }, true),
		Entry("if the reconciler reads its settings first", func(home string, _ reconcile.Request) client.ObjectKey {
			return client.ObjectKey{Namespace: home, Name: "settings"}
		}, false),
	)

	It("stays whole in the Lists of a clean-up that was under way", func() {
		parent, proceed := newWidget(name, "parent", cleanupFinalizer), make(chan struct{})
		newWidget(name, "child")
		Expect(admin.Delete(ctx, parent)).To(Succeed())
		op := newOperator(everywhere.Config(), opts)
		op.reconcile(func(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
			if err := op.cache.Get(ctx, request.NamespacedName, &testapi.Widget{}); err != nil || request.Name != parent.Name {
				return reconcile.Result{}, err
			}
			worked.add("began")
			until(proceed)(ctx)
			var all testapi.WidgetList
			err := op.cache.List(ctx, &all)
			worked.add(fmt.Sprint("listed ", len(all.Items)))
			return reconcile.Result{}, err
		}).start()
		Eventually(worked.all).Should(ConsistOf("began"))
		unlabel(name)
		Eventually(op.statusOf(name), "20s").Should(dormant)
		close(proceed)
		Eventually(worked.all).Should(ContainElement(HavePrefix("listed")))
		Expect(worked.all()[1]).To(Equal("listed 2"))
	})

	It("finishes being deleted", func() {
		widget := newWidget(name, "a")
		op := newOperator(everywhere.Config(), opts).naive(worked).start()
		Eventually(finalizersOf(widget)).Should(HaveLen(1))
		unlabel(name)
		Eventually(op.statusOf(name), "20s").Should(dormant)
		Expect(admin.Delete(ctx, namespace(name))).To(Succeed())
		Eventually(isGone(namespace(name))).Should(BeTrue())
		Eventually(op.Namespaces).Should(BeEmpty())
	})

	It("comes back for a finalizer that a slow reconcile adds after it was dropped", func() {
		widget := newWidget(name, "slow")
		proxy := proxyFor(everywhere)
		op := newOperator(proxy.Config(), opts).naive(worked)
		slow := proxy.Stall(tenuretest.Match{Verbs: []string{"patch"}})
		op.start()
		Eventually(slow.Hits).Should(Equal(1))
		unlabel(name)
		time.Sleep(2 * pastSettling)
		slow.Heal()
		Eventually(finalizersOf(widget)).Should(HaveLen(1))
		Expect(admin.Delete(ctx, widget)).To(Succeed())
		Eventually(isGone(widget), "30s").Should(BeTrue())
	})

	It("is left to the deployment that selects it next, though both have one ServiceAccount", func() {
		user, widget, greenWorked := userWithHome(), newWidget(name, "moved"), &journal{}
		proxy := proxyFor(user)
		blue := newStandby(proxy.Config(), opts).naive(worked).timed().start()
		green := newStandby(user.Config(), nsselector.Options{Labels: labels.SelectorFromSet(labels.Set{"group": group + "-2"})}).naive(greenWorked).timed().start()
		Eventually(finalizersOf(widget)).Should(ConsistOf(cleanupFinalizer, timerFinalizer))
		Consistently(green.Namespaces).Should(BeEmpty())
		Expect(greenWorked.all()).To(BeEmpty())

		patch(namespace(name), `{"metadata":{"labels":{"group":%q}}}`, group+"-2")
		Eventually(greenWorked.all).Should(ContainElement("live moved"))
		Eventually(blue.statusOf(name), "20s").Should(dormant)
		time.Sleep(pastSettling)
		Eventually(finalizersOf(widget)).Should(ConsistOf(cleanupFinalizer, timerFinalizer))
		worked.reset()
		writes := func() int { return proxy.Count(tenuretest.Match{Verbs: []string{"patch"}, Path: "/widgets"}) }
		before := writes()
		setValue(widget, "edited")
		later := newWidget(name, "later")
		Eventually(finalizersOf(later)).Should(HaveLen(2))
		Consistently(writes, pastSettling).Should(Equal(before))
		Expect(worked.all()).To(BeEmpty())
		Expect(recordsOf(user)()).To(HaveLen(2))
	})

	It("keeps the next deployment's timer finalizers through a restart of the one that it left", func() {
		user, widget := userWithHome(), newWidget(name, "moved", cleanupFinalizer)
		blue := newStandby(user.Config(), opts).timed().start()
		Eventually(finalizersOf(widget)).Should(ContainElement(timerFinalizer))
		unlabel(name)
		Eventually(finalizersOf(widget)).Should(ConsistOf(cleanupFinalizer))
		Eventually(recordsOf(user)).Should(ConsistOf(ContainSubstring(`"dormant":[%q]`, name)))
		Expect(blue.stop()).To(Succeed())
		patch(widget, `{"metadata":{"finalizers":[%q]}}`, timerFinalizer)

		blue = newStandby(user.Config(), opts).timed().start()
		Consistently(finalizersOf(widget), 2*pastSettling).Should(ConsistOf(timerFinalizer))
		Eventually(blue.statusOf(name), "20s").Should(dormant)
		expectFinalized(widget)
	})

	DescribeTable("is still finalized if it lost its label during a restart", func(add func(*operator)) {
		user, widget, foreign := userWithHome(), newWidget(name, "a"), newWidget(newUnselectedNamespace(), "foreign", cleanupFinalizer)
		first := newStandby(user.Config(), opts)
		add(first)
		first.start()
		Eventually(finalizersOf(widget)).Should(HaveLen(1))
		Consistently(first.ready).Should(Succeed())
		Expect(first.stop()).To(Succeed())
		unlabel(name)

		worked.reset()
		second := newStandby(user.Config(), opts)
		add(second)
		second.start()
		Expect(admin.Delete(ctx, foreign)).To(Succeed())
		time.Sleep(2 * pastSettling)
		expectFinalized(widget)
		Expect(worked.all()).NotTo(ContainElement(HavePrefix("live")))
		Expect(isGone(foreign)()).To(BeFalse())
		Eventually(recordsOf(user)).Should(ConsistOf(Not(ContainSubstring(name))))
	},
		Entry("for a reconciler's finalizer", func(op *operator) { op.naive(worked) }),
		Entry("for a timer's", func(op *operator) { op.timed() }),
	)

	It("stays in the record while the only replica is a standby that has started no controller", func() {
		user, widget := userWithHome(), newWidget(name, "a")
		leader := newStandby(user.Config(), opts).naive(worked).start()
		Eventually(recordsOf(user), "20s").Should(ConsistOf(And(ContainSubstring(name), ContainSubstring("Widget"))))
		Expect(leader.stop()).To(Succeed())
		unlabel(name)

		standby := newStandby(user.Config(), opts).start()
		Eventually(standby.statusOf(name)).Should(dormant)
		Eventually(recordsOf(user)).Should(ConsistOf(ContainSubstring(`"dormant":[%q]`, name)))
		standby.naive(worked)
		expectFinalized(widget)
	})

	It("is found by a kind in the record whose version has been retired", func() {
		unlabel(name)
		newWidget(name, "a", cleanupFinalizer)
		Expect(admin.Create(ctx, &corev1.ConfigMap{ObjectMeta: objectMeta("default", group), Data: map[string]string{
			"namespaces.json": `{"version": 1, "namespaces": {"` + name + `": ""}}`,
			"dormancy.json":   `{"kinds": [{"group": "` + testapi.GroupVersion.Group + `", "version": "v1alpha1", "kind": "Widget"}]}`,
		}})).To(Succeed())
		opts.Record = recordName()
		Eventually(newStandby(userWithHome().Config(), opts).start().statusOf(name), "20s").Should(dormant)
	})

	It("is taken over by a standby that saw it selected, when the record cannot be written", func() {
		proxy, widget := proxyFor(userWithHome()), newWidget(name, "a", cleanupFinalizer)
		refusal := proxy.Fail(tenuretest.Match{Verbs: []string{"create", "update"}, Path: "/configmaps"}, http.StatusForbidden)
		standby := newStandby(proxy.Config(), opts).start()
		Eventually(refusal.Hits).ShouldNot(BeZero())
		unlabel(name)
		Eventually(standby.Namespaces).Should(BeEmpty())
		standby.naive(worked)
		expectFinalized(widget)
		Expect(standby.ready()).To(Succeed())
	})

	It("follows its shard, also to a replica that starts later", func() {
		user, own := userWithHome(), newNamespaceOf(0)
		opts.PartialLists = true // The reconciler lists across namespaces.
		unlabel(name)
		widget := newWidget(own, "a", cleanupFinalizer)
		from := newShardedReplica(user.Config(), opts).gain(0)
		unlabel(own)
		Eventually(from.statusOf(own), "20s").Should(dormant)
		Eventually(recordsOf(user)).Should(ConsistOf(ContainSubstring(own)))
		from.lose(0)
		Expect(from.Namespaces()).To(BeEmpty())

		to := newShardedReplica(user.Config(), opts).gain(0)
		to.naive(worked)
		Eventually(to.statusOf(own)).Should(dormant)
		expectFinalized(widget)
		Expect(worked.all()).To(ConsistOf("finalized a"))
		Eventually(recordsOf(user)).Should(ConsistOf(Not(ContainSubstring(own))))
	})

	It("ends the requests of a reconciler that always asks for another", func() {
		widget := newWidget(name, "a")
		var calls atomic.Int32
		op := newOperator(everywhere.Config(), opts)
		op.reconcile(func(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
			calls.Add(1)
			if err := op.cache.Get(ctx, request.NamespacedName, &testapi.Widget{}); err != nil {
				return reconcile.Result{}, client.IgnoreNotFound(err)
			}
			return reconcile.Result{RequeueAfter: 50 * time.Millisecond}, nil
		}).start()
		Eventually(calls.Load).Should(BeNumerically(">", 2))
		unlabel(name)
		Eventually(op.get).WithArguments(widget).Should(MatchError(nsselector.ErrNotSelected))
		before := calls.Load()
		Consistently(calls.Load, pastSettling).Should(BeNumerically("<=", before+1))

		label(name)
		Eventually(calls.Load).Should(BeNumerically(">", before+5))
	})

	It("shares one resync of the others with those that return beside it", func() {
		const returning = 12
		var resyncs, ended atomic.Int32
		bystander := newWidget(name, "bystander")
		for range returning {
			newWidget(newNamespace(), "a")
		}
		op := newOperator(everywhere.Config(), opts)
		counting := predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
			if e.ObjectNew.GetName() == bystander.Name {
				resyncs.Add(1)
			}
			return true
		}}
		Expect(builder.ControllerManagedBy(op.mgr).For(&testapi.Widget{}, builder.WithPredicates(counting)).
			Complete(reconcile.Func(func(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
				if err := op.cache.Get(ctx, request.NamespacedName, &testapi.Widget{}); err != nil {
					ended.Add(1)
					return reconcile.Result{}, err
				}
				worked.add(request.Namespace)
				return reconcile.Result{RequeueAfter: 100 * time.Millisecond}, nil
			}))).To(Succeed())
		op.start()
		Eventually(func() int { return sets.New(worked.all()...).Len() }).Should(Equal(returning + 1))
		Expect(op.Select([]string{name}, nil)).To(Succeed())
		Eventually(ended.Load).Should(BeNumerically(">=", returning))

		Expect(op.Select(nil, inGroup())).To(Succeed())
		Eventually(resyncs.Load).ShouldNot(BeZero())
		Consistently(resyncs.Load, pastSettling).Should(BeNumerically("<=", 2))
	})
})
