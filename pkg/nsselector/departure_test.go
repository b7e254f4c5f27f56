package nsselector_test

import (
	"fmt"
	"net/http"
	"runtime"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/cache"

	"github.com/tenure-operator/tenure/internal/seam"
	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/pkg/nsselector"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
)

// reasons is a handler that also writes down why namespaces leave.
type reasons struct{ events }

func (r *reasons) OnNamespaceLeaving(_ string, why seam.Departure) {
	r.add(fmt.Sprint("leaving ", why))
}
func (r *reasons) OnNamespaceLeft(_ string, why seam.Departure) { r.add(fmt.Sprint("left ", why)) }

func (o *operator) listenForReasons() *reasons {
	GinkgoHelper()
	heard := &reasons{}
	must(must(o.cache.GetInformer(ctx, &testapi.Widget{}, cache.BlockUntilSynced(false))).AddEventHandler(heard))
	return heard
}

func (o *operator) departureOf(name string) func() seam.Departure {
	return func() seam.Departure { return o.cache.(seam.NamespaceScope).Departure(name) }
}

func handOver(name string) {
	GinkgoHelper()
	patch(namespace(name), `{"metadata":{"labels":{"group":"other"}}}`)
}

var _ = inBothModes("The reason why a namespace leaves", func() {
	var (
		name string
		opts nsselector.Options
	)
	BeforeEach(func() {
		name = newNamespace()
		opts = nsselector.Options{Labels: inGroup(), Hold: widgetHold, HandOver: labels.SelectorFromSet(labels.Set{"group": "other"})}
	})

	It("is a hand-over from the instant that it is not selected, and stays one", func() {
		newWidget(name, "held", cleanupFinalizer)
		op := newOperator(everywhere.Config(), opts)
		heard := op.listenForReasons()
		Expect(op.start().departureOf(name)()).To(Equal(seam.NotDeparted))
		Expect(op.departureOf("")()).To(Equal(seam.NotDeparted))
		Expect(op.departureOf("unknown")()).To(Equal(seam.CacheStopped))

		first := make(chan seam.Departure, 1)
		go func() {
			for deadline := time.Now().Add(time.Minute); op.Selected(name) && time.Now().Before(deadline); {
				runtime.Gosched()
			}
			first <- op.departureOf(name)()
		}()
		handOver(name)
		Eventually(first).Should(Receive(Equal(seam.HandedOver)))
		Eventually(heard.all).Should(HaveExactElements("add held", "leaving HandedOver", "left HandedOver"))
		unlabel(name)
		Consistently(op.departureOf(name)).Should(Equal(seam.HandedOver))
	})

	itFallsBack("follows the labels while the guard lets go, and a plain handler hears of it once", func() {
		newWidget(name, "held", cleanupFinalizer)
		opts.Record, opts.Guard = recordName(), "operator"
		proxy := proxyFor(newUser(recordGrant(), tenuretest.Grant{Rules: namespaceRules}, tenuretest.Grant{Namespace: name, Rules: operatorRules}))
		op := newOperator(proxy.Config(), opts)
		heard, plain := op.listenForReasons(), op.listen(&testapi.Widget{})
		op.start()
		pinUnknown := proxy.Fail(tenuretest.Match{Verbs: []string{"get"}, Path: "/rolebindings"}, http.StatusInternalServerError)

		unlabel(name)
		Eventually(op.departureOf(name)).Should(Equal(seam.Deselected))
		handOver(name)
		Eventually(pinUnknown.Hits).ShouldNot(BeZero())
		Expect(op.departureOf(name)()).To(Equal(seam.HandedOver))
		Expect(op.Namespaces()).To(ConsistOf(name))
		unlabel(name)
		Eventually(op.departureOf(name)).Should(Equal(seam.Deselected))
		label(name)
		handOver(name)
		pinUnknown.Heal()

		Eventually(heard.all).Should(HaveExactElements("add held", "leaving Deselected", "leaving HandedOver", "leaving Deselected",
			"reselected "+name, "leaving HandedOver", "left HandedOver"))
		Eventually(plain.all).Should(HaveExactElements("add held", "deselected "+name, "reselected "+name, "deselected "+name, "dropped "+name))
	})

	It("follows a namespace that was dropped, and tells deletion from deselection", func() {
		deleted := newNamespace()
		op := newOperator(everywhere.Config(), opts)
		heard := op.listenForReasons()
		op.start()
		unlabel(name)
		Eventually(heard.all).Should(HaveExactElements("leaving Deselected", "left Deselected"))
		Expect(op.departureOf(name)()).To(Equal(seam.Deselected))
		handOver(name)
		Eventually(op.departureOf(name)).Should(Equal(seam.HandedOver))

		heard.reset()
		Expect(admin.Delete(ctx, namespace(deleted))).To(Succeed())
		Eventually(heard.all).Should(HaveExactElements("leaving Deleted", "left Deleted"))
		Expect(op.departureOf(deleted)()).To(Equal(seam.Deleted))
	})

	itFallsBack("is no deselection while a hand-over cannot be ruled out", func() {
		newWidget(name, "held", cleanupFinalizer)
		opts.Patterns, opts.Labels = []string{name}, nil
		op := newOperator(newUser(tenuretest.Grant{Namespace: name, Rules: operatorRules}).Config(), opts)
		heard := op.listenForReasons()
		Expect(op.start().Select([]string{"none"}, nil)).To(Succeed())
		Eventually(heard.all).Should(HaveExactElements("add held", "leaving CacheStopped"))
	})

	It("is the cache's stop when the informer is removed or the manager ends", func() {
		op := newOperator(everywhere.Config(), opts)
		removed := op.listenForReasons()
		Expect(op.start().cache.RemoveInformer(ctx, &testapi.Widget{})).To(Succeed())
		Eventually(removed.all).Should(HaveExactElements("left CacheStopped"))

		stopped := op.listenForReasons()
		Expect(op.stop()).To(Succeed())
		Expect(stopped.all()).To(HaveExactElements("left CacheStopped"))
		Expect(op.departureOf(name)()).To(Equal(seam.NotDeparted))
	})
})
