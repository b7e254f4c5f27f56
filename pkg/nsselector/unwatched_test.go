package nsselector_test

import (
	"context"
	"errors"
	"net/http"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/pkg/nsselector"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
	"github.com/tenure-operator/tenure/pkg/timers"
)

func isTerminal(err error) bool { return errors.Is(err, reconcile.TerminalError(nil)) }

var _ = inBothModes("A read of a namespace that is not watched", func() {
	var (
		retried    = And(MatchError(nsselector.ErrNotSelected), Not(Satisfy(isTerminal)), Not(Satisfy(apierrors.IsNotFound)))
		notFound   = And(MatchError(nsselector.ErrNotSelected), Not(Satisfy(isTerminal)), Satisfy(apierrors.IsNotFound))
		namespaces = tenuretest.Match{Path: "/api/v1/namespaces?"}
	)

	It("is retried by a reconciler and a timer of another namespace, until it is selected again", func() {
		home, other := newNamespace(), newNamespace()
		shared := newWidget(other, "shared")
		var outcomes journal
		op := newOperator(everywhere.Config(), nsselector.Options{Labels: inGroup()})
		read := func(ctx context.Context, reader, namespace string) error {
			if namespace != home {
				return nil
			}
			err := op.cache.Get(ctx, client.ObjectKeyFromObject(shared), &testapi.Widget{})
			if errors.Is(err, nsselector.ErrNotSelected) {
				outcomes.add(reader + " failed")
			} else if err == nil {
				outcomes.add(reader + " read")
			}
			return err
		}
		op.reconcile(func(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
			return reconcile.Result{}, read(ctx, "reconciler", request.Namespace)
		})
		Expect(op.mgr.Add(must(timers.New(op.mgr, &testapi.Widget{}, func(ctx context.Context, widget *testapi.Widget) error {
			return read(ctx, "timer", widget.Namespace)
		}, timers.Options[*testapi.Widget]{Name: group, Schedule: timers.Every(time.Second)})))).To(Succeed())
		Expect(op.start().get(shared)).To(Succeed())

		unlabel(other)
		Eventually(op.Namespaces).Should(ConsistOf(home))
		Expect(op.get(shared)).To(retried)
		Expect(op.list(client.InNamespace(other))).Error().To(retried)
		newWidget(home, "reader")
		Eventually(outcomes.all).Should(ContainElements("reconciler failed", "timer failed"))
		label(other)
		Eventually(outcomes.all).Should(ContainElements("reconciler read", "timer read"))
	})

	It("is retried also when no namespace is left", func() {
		name := newNamespace()
		widget := newWidget(name, "a")
		op := newOperator(everywhere.Config(), nsselector.Options{Labels: inGroup()})
		op.listen(widget)
		op.start()
		unlabel(name)
		Eventually(op.Namespaces).Should(BeEmpty())
		Expect(op.get(widget)).To(retried)
		Expect(op.get(&testapi.Widget{ObjectMeta: objectMeta(name, "never-announced")})).To(retried)
	})

	It("finds nothing once the namespace is deleted, also after a restart, or if it never existed", func() {
		name := newNamespace()
		widget := newWidget(name, "a")
		op := newOperator(everywhere.Config(), nsselector.Options{Labels: inGroup()})
		op.listen(widget)
		op.start()
		Expect(admin.Delete(ctx, namespace(name))).To(Succeed())
		Eventually(op.Namespaces).Should(BeEmpty())

		restarted := newOperator(everywhere.Config(), nsselector.Options{Patterns: []string{"other-*"}}).start()
		for _, each := range []*operator{op, restarted} {
			Expect(each.get(widget)).To(notFound)
			Expect(each.get(&testapi.Widget{ObjectMeta: objectMeta(group+"-never", "a")})).To(notFound)
			reused := &testapi.WidgetList{Items: []testapi.Widget{*widget}}
			Expect(each.cache.List(ctx, reused, client.InNamespace(name))).To(Succeed())
			Expect(reused.Items).To(BeEmpty())
		}
	})

	It("is no NotFound while the namespace's event is on the way, or the server cannot say", func() {
		proxy, name := proxyFor(everywhere), group+"-new"
		op := newOperator(proxy.Config(), nsselector.Options{Patterns: []string{name}}).start()
		widget := &testapi.Widget{ObjectMeta: objectMeta(name, "a")}
		Expect(op.get(widget)).To(notFound)
		outage := proxy.Fail(namespaces, http.StatusInternalServerError)
		Expect(op.get(widget)).To(retried)
		outage.Heal()

		watch := tenuretest.Match{Verbs: []string{"watch"}, Path: namespaces.Path}
		Eventually(open(proxy, watch)).Should(Equal(1))
		lag := proxy.Stall(watch)
		Expect(admin.Create(ctx, namespace(name))).To(Succeed())
		newWidget(name, "a")
		Expect(op.get(widget)).To(retried)
		Expect(op.list(client.InNamespace(name))).Error().To(retried)
		lag.Heal()
		Eventually(op.get).WithArguments(widget).Should(Succeed())
	})
})
