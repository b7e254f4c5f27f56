package nsselector_test

import (
	"context"
	"sync/atomic"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/pkg/nsselector"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
)

var _ = inBothModes("With CompleteLists, a List across namespaces", func() {
	listInBackground := func(op *operator) <-chan []string {
		result := make(chan []string, 1)
		go func() {
			names, _ := op.list()
			result <- names
		}()
		return result
	}

	itFallsBack("keeps a reconciler that ignores its error from acting on a short list", func() {
		allowed, refused := newNamespace(), newNamespace()
		newWidget(allowed, "a")
		newWidget(refused, "b")
		user := newUser(tenuretest.Grant{Rules: namespaceRules}, tenuretest.Grant{Namespace: allowed, Rules: operatorRules})
		op := newOperator(user.Config(), nsselector.Options{Labels: inGroup(), CompleteLists: true})
		var began, alone, shared atomic.Int32
		op.reconcile(func(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
			began.Add(1)
			var users testapi.WidgetList
			_ = op.mgr.GetClient().List(ctx, &users)
			if len(users.Items) < 2 {
				alone.Add(1)
			} else {
				shared.Add(1)
			}
			return reconcile.Result{}, nil
		}).start()
		Eventually(began.Load).ShouldNot(BeZero())
		Expect(op.statusOf(refused)()).To(beIn(nsselector.StateDegraded, nsselector.ReasonForbidden))
		Consistently(alone.Load).Should(BeZero())

		By("ending with its context, and leaving other reads as they are")
		hurried, cancel := context.WithTimeout(ctx, moment)
		defer cancel()
		Expect(op.cache.List(hurried, &testapi.WidgetList{})).To(And(
			MatchError(nsselector.ErrIncomplete), MatchError(context.DeadlineExceeded), MatchError(ContainSubstring(refused))))
		Expect(op.list(nsselector.AllowPartial())).To(ConsistOf("a"))
		Expect(op.list(client.InNamespace(refused))).Error().To(HaveOccurred())

		Expect(user.Grant(ctx, tenuretest.Grant{Namespace: refused, Rules: operatorRules})).To(Succeed())
		Eventually(shared.Load).ShouldNot(BeZero())
		Expect(alone.Load()).To(BeZero())
	})

	itFallsBack("waits for the Namespaces, goes on once the refused one leaves, and has those that joined meanwhile", func() {
		refused, joins := newNamespace(), newUnselectedNamespace()
		newWidget(joins, "joined")
		user := newUser(tenuretest.Grant{Namespace: joins, Rules: operatorRules})
		op := newOperator(user.Config(), nsselector.Options{Labels: inGroup(), CompleteLists: true}).start()
		listed := listInBackground(op)
		Consistently(listed).ShouldNot(Receive())
		Expect(user.Grant(ctx, tenuretest.Grant{Rules: namespaceRules})).To(Succeed())
		Eventually(op.statusOf(refused)).Should(beIn(nsselector.StateDegraded, nsselector.ReasonForbidden))
		Consistently(listed).ShouldNot(Receive())

		label(joins)
		unlabel(refused)
		Eventually(listed).Should(Receive(ConsistOf("joined")))
	})

	itFallsBack("ends when the cache stops", func() {
		newNamespace()
		op := newOperator(newUser(tenuretest.Grant{Rules: namespaceRules}).Config(), nsselector.Options{Labels: inGroup(), CompleteLists: true}).start()
		listed := inBackground(func() error { _, err := op.list(); return err })
		Consistently(listed).ShouldNot(Receive())
		Expect(op.stop()).To(Succeed())
		Eventually(listed).Should(Receive(MatchError(nsselector.ErrIncomplete)))
	})
})
