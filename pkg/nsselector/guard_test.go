package nsselector_test

import (
	"net/http"
	"slices"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/nsselector"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
)

var _ = Describe("The guard", func() {
	const bindingName = "operator"
	var (
		opts   nsselector.Options
		pinned = ConsistOf(HavePrefix("tenure.dev/guard-"))
	)
	BeforeEach(func() {
		opts = nsselector.Options{Labels: inGroup(), Hold: widgetHold, Record: recordName(), Guard: bindingName}
	})
	binding := func(namespace string) *rbacv1.RoleBinding {
		return &rbacv1.RoleBinding{ObjectMeta: objectMeta(namespace, bindingName)}
	}
	// rightsIn is the documented ClusterRole, bound in one namespace.
	rightsIn := func(namespace string) tenuretest.Grant {
		own := testkit.Rule(rbacv1.Resource("rolebindings"), "get", "list", "watch", "patch")
		own.ResourceNames = []string{bindingName}
		rules := append(slices.Clone(operatorRules), own, testkit.Rule(corev1.Resource("namespaces"), "get"))
		return tenuretest.Grant{Namespace: namespace, BindingName: bindingName, Rules: rules}
	}
	tenantOf := func(namespaces ...string) *tenuretest.User {
		user := newUser(recordGrant(), tenuretest.Grant{Rules: namespaceRules})
		for _, namespace := range namespaces {
			Expect(user.Grant(ctx, rightsIn(namespace))).To(Succeed())
		}
		return user
	}

	It("keeps the operator's rights through a namespace's deletion, with or without the right to list Namespaces", func() {
		seen, unseen := newNamespace(), newUnselectedNamespace()
		finish := make(chan struct{})
		op := newOperator(tenantOf(seen).Config(), opts).finalize(until(finish)).start()
		group += "-blind"
		opts.Patterns, opts.Labels, opts.Record = []string{unseen}, nil, recordName()
		newOperator(newUser(recordGrant(), rightsIn(unseen)).Config(), opts).finalize(until(finish)).start()

		for _, name := range []string{seen, unseen} {
			newWidget(name, "slow", cleanupFinalizer)
			Eventually(finalizersOf(binding(name))).Should(pinned)
			Expect(admin.Delete(ctx, namespace(name))).To(Succeed())
		}
		Eventually(isBeingDeleted(binding(seen))).Should(BeTrue())
		Eventually(isBeingDeleted(binding(unseen))).Should(BeTrue())
		Consistently(func() bool { return isGone(binding(seen))() || isGone(binding(unseen))() }, pastSettling).Should(BeFalse())
		Expect(op.statusOf(seen)()).To(beIn(nsselector.StateDraining, nsselector.ReasonTerminating))

		close(finish)
		Eventually(isGone(namespace(seen))).Should(BeTrue())
		Eventually(isGone(namespace(unseen))).Should(BeTrue())
		Eventually(op.Namespaces).Should(BeEmpty())
	})

	It("lets an administrator's revocation through at once, whatever is held", func() {
		name := newNamespace()
		newWidget(name, "held", cleanupFinalizer)
		newOperator(tenantOf(name).Config(), opts).finalize(atOnce).start()
		Eventually(finalizersOf(binding(name))).Should(pinned)
		Expect(admin.Delete(ctx, binding(name))).To(Succeed())
		Eventually(isGone(binding(name))).Should(BeTrue())
	})

	It("takes only its own finalizer off before a namespace is dropped or handed over, also after a restart", func() {
		drains, moves := newNamespace(), newNamespace()
		held := newWidget(drains, "held", cleanupFinalizer)
		newWidget(moves, "held", cleanupFinalizer)
		user := tenantOf(drains, moves)
		patch(binding(drains), `{"metadata":{"finalizers":["example.com/foreign"]}}`)
		opts.HandOver = labels.SelectorFromSet(labels.Set{"group": "other"})
		first := newOperator(user.Config(), opts).start()
		Eventually(finalizersOf(binding(drains))).Should(HaveLen(2))
		Eventually(finalizersOf(binding(moves))).Should(pinned)
		Expect(first.stop()).To(Succeed())

		unlabel(drains)
		patch(namespace(moves), `{"metadata":{"labels":{"group":"other"}}}`)
		second := newOperator(user.Config(), opts).finalize(atOnce).start()
		Eventually(second.Namespaces).Should(ConsistOf(drains))
		Expect(finalizersOf(binding(moves))()).To(BeEmpty())
		Expect(finalizersOf(binding(drains))()).To(HaveLen(2))

		release(held)
		Eventually(second.Namespaces).Should(BeEmpty())
		Expect(finalizersOf(binding(drains))()).To(ConsistOf("example.com/foreign"))
	})

	It("lets a revocation through in a namesake of a deleted namespace, without the right to list Namespaces", func() {
		name := newUnselectedNamespace()
		opts.Patterns, opts.Labels = []string{name}, nil
		user := newUser(recordGrant(), rightsIn(name))
		newOperator(user.Config(), opts).finalize(atOnce).start()
		Eventually(finalizersOf(binding(name))).Should(pinned)
		Expect(admin.Delete(ctx, namespace(name))).To(Succeed())
		Eventually(isGone(namespace(name))).Should(BeTrue())

		createAgain(name)
		Expect(user.Grant(ctx, rightsIn(name))).To(Succeed())
		newWidget(name, "held", cleanupFinalizer)
		Eventually(finalizersOf(binding(name))).Should(pinned)
		Expect(admin.Delete(ctx, binding(name))).To(Succeed())
		Eventually(isGone(binding(name))).Should(BeTrue())
	})

	It("takes off an earlier process's pin where a held kind is refused", func() {
		drains, abandoned := newNamespace(), newNamespace()
		user := tenantOf(drains, abandoned)
		first := newOperator(user.Config(), opts).start()
		Eventually(finalizersOf(binding(drains))).Should(pinned)
		Eventually(finalizersOf(binding(abandoned))).Should(pinned)
		Eventually(recordText).Should(And(ContainSubstring(drains), ContainSubstring(abandoned)))
		Expect(first.stop()).To(Succeed())

		proxy := proxyFor(user)
		proxy.Fail(widgetsIn(abandoned), http.StatusForbidden)
		second := newOperator(proxy.Config(), opts)
		second.listen(&testapi.Widget{})
		second.start()
		refusal := proxy.Fail(widgetsIn(drains, "list"), http.StatusForbidden)
		unlabel(drains)
		unlabel(abandoned)
		Eventually(second.Namespaces).Should(ConsistOf(abandoned))
		Expect(finalizersOf(binding(drains))()).To(BeEmpty())
		Expect(refusal.Hits()).To(BeNumerically(">", 0))

		By("also where an administrator gives up")
		Eventually(second.statusOf(abandoned)).Should(failWith("to give up"))
		Eventually(open(proxy, tenuretest.Match{Verbs: []string{"watch"}, Path: abandoned + "/rolebindings"})).Should(Equal(1))
		Eventually(recordText).ShouldNot(ContainSubstring(drains))
		patch(&corev1.ConfigMap{ObjectMeta: objectMeta("default", group)}, `{"data":null}`)
		Eventually(finalizersOf(binding(abandoned))).Should(BeEmpty())
	})

	It("writes only while the Lease is held, term after term", func() {
		name := newNamespace()
		proxy := proxyFor(tenantOf(name))
		op := newStandby(proxy.Config(), opts)
		work := leaderWorkOf(op)
		op.start()
		work.held.Store(false)
		end := work.term()
		Eventually(func() int { return proxy.Count(tenuretest.Match{Verbs: []string{"get"}, Path: "/namespaces/" + name}) }).Should(BeNumerically(">", 1))
		end()
		Expect(proxy.Count(tenuretest.Match{Verbs: []string{"patch"}})).To(BeZero())
		Eventually(open(proxy, tenuretest.Match{Path: "/rolebindings"})).Should(BeZero())

		work.held.Store(true)
		work.term()
		Eventually(finalizersOf(binding(name))).Should(pinned)
	})

	It("refuses to pin a binding to a Role, which it could never release", func() {
		name := newNamespace()
		user := tenantOf()
		Expect(admin.Create(ctx, &rbacv1.Role{ObjectMeta: objectMeta(name, "local"), Rules: rightsIn(name).Rules})).To(Succeed())
		local := binding(name)
		local.RoleRef = rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "Role", Name: "local"}
		local.Subjects = []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: user.Name()}}
		Expect(admin.Create(ctx, local)).To(Succeed())

		op := newOperator(user.Config(), opts).start()
		Eventually(op.statusOf(name)).Should(And(beIn(nsselector.StateDegraded, nsselector.ReasonUnguarded), failWith("bind a ClusterRole")))
		Expect(finalizersOf(local)()).To(BeEmpty())
	})
})
