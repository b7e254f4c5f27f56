package nsselector_test

import (
	"context"
	"fmt"
	"net/http"
	"sync/atomic"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/tenure-operator/tenure/internal/seam"
	"github.com/tenure-operator/tenure/internal/term"
	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/nsselector"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
)

func recordName() types.NamespacedName {
	return types.NamespacedName{Namespace: "default", Name: group}
}

// recordGrant is the documented Role.
func recordGrant() tenuretest.Grant {
	own := testkit.Rule(corev1.Resource("configmaps"), "get", "list", "watch", "update")
	own.ResourceNames = []string{group}
	return tenuretest.Grant{Namespace: "default", Rules: []rbacv1.PolicyRule{own, testkit.Rule(corev1.Resource("configmaps"), "create")}}
}

func recordText() (string, error) {
	var stored corev1.ConfigMap
	err := admin.Get(ctx, recordName(), &stored)
	return stored.Data["namespaces.json"], err
}

func objectMeta(namespace, name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: namespace, Name: name}
}

// leaderWork takes a Selector's Runnables in place of a manager, and runs them a term at a time.
type leaderWork struct {
	runnables []manager.Runnable
	held      atomic.Bool
}

func leaderWorkOf(o *operator) *leaderWork {
	GinkgoHelper()
	work := &leaderWork{}
	work.held.Store(true)
	Expect(o.SetupWithManager(work)).To(Succeed())
	return work
}

func (w *leaderWork) Add(runnable manager.Runnable) error {
	Expect(runnable.(manager.LeaderElectionRunnable).NeedLeaderElection()).To(BeTrue())
	Expect(runnable.(seam.Restartable).Restartable()).To(BeTrue())
	w.runnables = append(w.runnables, runnable)
	return nil
}

func (w *leaderWork) term() (end func()) {
	var stops []func() error
	for _, runnable := range w.runnables {
		stops = append(stops, testkit.Run(manager.RunnableFunc(func(ctx context.Context) error {
			return runnable.Start(term.WithInfo(ctx, term.Info{Abort: context.Background(), Held: w.held.Load}))
		})))
	}
	end = func() {
		for _, stop := range stops {
			Expect(stop()).To(Succeed())
		}
	}
	DeferCleanup(end)
	return end
}

var _ = inBothModes("The record", func() {
	var (
		opts   nsselector.Options
		proxy  *tenuretest.Proxy
		writes = tenuretest.Match{Verbs: []string{"create", "update"}, Path: "/configmaps"}
	)
	BeforeEach(func() {
		opts = nsselector.Options{Labels: inGroup(), Hold: widgetHold, Record: recordName()}
		Expect(everywhere.Grant(ctx, recordGrant())).To(Succeed())
		proxy = proxyFor(everywhere)
	})
	store := func(text string) *corev1.ConfigMap {
		stored := &corev1.ConfigMap{ObjectMeta: objectMeta("default", group), Data: map[string]string{"namespaces.json": text, "note": "kept"}}
		Expect(admin.Create(ctx, stored)).To(Succeed())
		return stored
	}

	It("finishes deleting namespaces that were deselected before or during a restart", func() {
		before, during, idle, foreign := newNamespace(), newNamespace(), newNamespace(), newUnselectedNamespace()
		for _, name := range []string{before, during, foreign} {
			newWidget(name, "held", cleanupFinalizer)
		}
		newWidget(during, "plain")
		first := newOperator(proxy.Config(), opts).finalize(atOnce).start()
		unlabel(before)
		Eventually(first.statusOf(before)).Should(HaveField("HolderCount", 1))
		Expect(first.stop()).To(Succeed())
		unlabel(during)
		unlabel(idle)

		second := newOperator(proxy.Config(), opts).finalize(atOnce)
		heard := second.listen(&testapi.Widget{})
		second.start()
		Eventually(second.Namespaces).Should(ConsistOf(before, during))
		Eventually(heard.all).Should(ContainElements("add held", "add held"))
		Expect(heard.all()).NotTo(ContainElement("add plain"))
		Expect(second.Selected(before)).To(BeFalse())

		Expect(admin.Delete(ctx, namespace(before))).To(Succeed())
		Expect(admin.Delete(ctx, namespace(during))).To(Succeed())
		Eventually(isGone(namespace(before))).Should(BeTrue())
		Eventually(isGone(namespace(during))).Should(BeTrue())
		Eventually(recordText).Should(MatchJSON(`{"version": 1, "namespaces": {}}`))
	})

	It("does not recall a namesake, and leaves the ConfigMap's other keys alone", func() {
		namesake := newUnselectedNamespace()
		newWidget(namesake, "theirs", cleanupFinalizer)
		stored := store(fmt.Sprintf(`{"version": 1, "namespaces": {%q: "an-earlier-uid"}}`, namesake))
		op := newOperator(proxy.Config(), opts).start()
		Expect(op.Namespaces()).To(BeEmpty())
		Eventually(recordText).ShouldNot(ContainSubstring(namesake))
		Expect(admin.Get(ctx, recordName(), stored)).To(Succeed())
		Expect(stored.Data).To(HaveKeyWithValue("note", "kept"))
	})

	It("lets a new leader with a narrower selection drain what the old one served to the last", func() {
		name := newNamespace()
		old := newOperator(proxy.Config(), opts).start()
		Eventually(recordText).Should(ContainSubstring(name))

		opts.Patterns = []string{"none"}
		standbyProxy := proxyFor(everywhere)
		next := newStandby(standbyProxy.Config(), opts)
		work := leaderWorkOf(next)
		next.start()
		Eventually(func() int { return standbyProxy.Answered(widgetsIn(name, "list"), http.StatusOK) }).Should(Equal(1))
		Eventually(next.Namespaces).Should(BeEmpty())

		newWidget(name, "held", cleanupFinalizer)
		Expect(old.stop()).To(Succeed())
		Expect(standbyProxy.Count(writes)).To(BeZero())
		work.term()
		Eventually(next.statusOf(name)).Should(HaveField("HolderCount", 1))
		Consistently(recordText).Should(ContainSubstring(name))
	})

	It("is written only while the Lease is held, through failures, term after term", func() {
		name := newNamespace()
		op := newStandby(proxy.Config(), opts)
		work := leaderWorkOf(op)
		op.start()
		work.held.Store(false)
		end := work.term()
		Eventually(func() int { return proxy.Count(tenuretest.Match{Verbs: []string{"get"}, Path: "/configmaps"}) }).Should(BeNumerically(">", 1))
		end()
		Expect(proxy.Count(writes)).To(BeZero())

		work.held.Store(true)
		failure := proxy.Fail(writes, http.StatusServiceUnavailable)
		work.term()
		Eventually(op.Status).Should(failWith("default/" + group))
		Expect(failure.Hits()).To(BeNumerically(">", 0))
		failure.Heal()
		Eventually(recordText).Should(ContainSubstring(name))
		Eventually(op.Status).Should(HaveField("LastError", Succeed()))

		By("putting back a record that is deleted")
		Expect(admin.Delete(ctx, &corev1.ConfigMap{ObjectMeta: objectMeta("default", group)})).To(Succeed())
		Eventually(recordText).Should(ContainSubstring(name))
	})

	It("is never written over when it cannot be read", func() {
		name := newNamespace()
		stored := store(`{"version": 2}`)
		op := newOperator(proxy.Config(), opts).start()
		Expect(op.statusOf(name)()).To(beActive())
		Expect(op.Status()).To(failWith("version 2"))
		Expect(op.ready()).To(MatchError(ContainSubstring("version 2")))
		Consistently(recordText).Should(Equal(`{"version": 2}`))

		patch(stored, `{"data":null}`)
		Eventually(recordText).Should(ContainSubstring(name))
		Eventually(op.ready).Should(Succeed())
	})

	itPerNamespace("keeps a namespace that it may not look into, until that entry is removed", func() {
		name := newUnselectedNamespace()
		stored := store(fmt.Sprintf(`{"version": 1, "namespaces": {%q: ""}}`, name))
		op := newStandby(newUser(tenuretest.Grant{Rules: namespaceRules}, recordGrant()).Config(), opts)
		work := leaderWorkOf(op)
		op.start()
		work.term()
		Eventually(op.statusOf(name)).Should(beIn(nsselector.StateDegraded, nsselector.ReasonAccessLost))
		Consistently(recordText).Should(ContainSubstring(name))

		patch(stored, `{"data":{"namespaces.json":""}}`)
		Eventually(op.Namespaces).Should(BeEmpty())
		Eventually(recordText).ShouldNot(ContainSubstring(name))
	})

	itPerNamespace("keeps a namespace that it lists, deselected after a restart without access, until access returns", func() {
		name, readable := newNamespace(), newNamespace()
		held := newWidget(name, "held", cleanupFinalizer)
		store(fmt.Sprintf(`{"version": 1, "namespaces": {%q: "", %q: ""}}`, name, readable))
		rights := tenuretest.Grant{Namespace: readable, Rules: operatorRules}
		user := newUser(tenuretest.Grant{Rules: namespaceRules}, recordGrant(), rights)
		op := newOperator(user.Config(), opts).finalize(atOnce).start()
		Eventually(op.statusOf(name)).Should(beIn(nsselector.StateDegraded, nsselector.ReasonForbidden))
		unlabel(name)
		Eventually(op.statusOf(name)).Should(And(beIn(nsselector.StateDegraded, nsselector.ReasonAccessLost), failWith("default/"+group)))

		By("letting go of one that it has seen empty, and of one that nobody served before")
		fresh := newNamespace()
		Eventually(recordText).Should(ContainSubstring(fresh))
		Expect(op.list(client.InNamespace(readable))).To(BeEmpty())
		Expect(user.Revoke(ctx, rights)).To(Succeed())
		unlabel(readable)
		unlabel(fresh)
		Eventually(op.Namespaces).Should(ConsistOf(name))

		Expect(user.Grant(ctx, tenuretest.Grant{Namespace: name, Rules: operatorRules})).To(Succeed())
		Expect(admin.Delete(ctx, held)).To(Succeed())
		Eventually(isGone(held)).Should(BeTrue())
		Eventually(op.Namespaces).Should(BeEmpty())
	})

	It("has a new leader announce the held objects that came while it drained as a standby", func() {
		name := newUnselectedNamespace()
		newWidget(name, "early", cleanupFinalizer)
		store(fmt.Sprintf(`{"version": 1, "namespaces": {%q: ""}}`, name))
		op := newStandby(proxy.Config(), opts)
		work, heard := leaderWorkOf(op), op.listen(&testapi.Widget{})
		op.start()
		Eventually(heard.all).Should(ConsistOf("add early"))
		newWidget(name, "plain")
		newWidget(name, "late", cleanupFinalizer)
		Eventually(op.list).Should(HaveLen(3))

		work.term()
		Eventually(heard.all).Should(ConsistOf("add early", "add late"))
	})

	It("loses no entry for a namespace that came while Namespaces could not be watched", func() {
		op := newStandby(proxy.Config(), opts)
		work, served := leaderWorkOf(op), newNamespace()
		op.start()
		directory := tenuretest.Match{Path: "/api/v1/namespaces?"}
		outage := proxy.Fail(directory, http.StatusServiceUnavailable)
		proxy.Cut(directory).Heal()
		Eventually(op.Status).Should(failWith("watching namespaces"))

		unseen := newUnselectedNamespace()
		newWidget(unseen, "held", cleanupFinalizer)
		store(fmt.Sprintf(`{"version": 1, "namespaces": {%q: "", "long-gone": ""}}`, unseen))
		work.term()
		Eventually(recordText).Should(ContainSubstring(served))
		Consistently(recordText).Should(ContainSubstring(unseen))

		outage.Heal()
		Eventually(op.statusOf(unseen)).Should(HaveField("HolderCount", 1))
		Eventually(recordText).ShouldNot(ContainSubstring("long-gone"))
	})

	It("is written also if SetupWithManager was not called", func() {
		name := newNamespace()
		op := newStandby(proxy.Config(), opts).start()
		Eventually(recordText, "20s").Should(ContainSubstring(name))
		Expect(op.Status().LastError).To(Succeed())
	})
})
