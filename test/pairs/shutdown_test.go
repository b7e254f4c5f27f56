package pairs

import (
	"context"
	"errors"
	"net/http"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/pkg/await"
	"github.com/tenure-operator/tenure/pkg/peering"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
)

var (
	statusWrites = tenuretest.Match{Verbs: []string{"patch"}, Path: "/status"}
	gadgetWatch  = tenuretest.Match{Verbs: []string{"watch"}, Path: "/gadgets"}
	widgetWatch  = tenuretest.Match{Verbs: []string{"watch"}, Path: "/widgets"}
)

var _ = Describe("A shutdown with everything on", func() {
	It("ends idle waits, lets a run finish, writes its status, releases the Lease and closes the cache, in that order", func(ctx SpecContext) {
		s := newScene(ctx)
		o := s.newOperator("only", 0)
		ran := make(chan error, 1)
		o.addTimer(func(ctx context.Context, widget *testapi.Widget) error {
			err := await.Until(ctx, o.waiter, s.gadget(), exists)
			widget.Status.Message = "finished"
			ran <- errors.Join(err, o.GetClient().Get(ctx, client.ObjectKeyFromObject(widget), &testapi.Widget{}))
			return nil
		})
		o.start()
		idle := make(chan error, 1)
		go func() { idle <- await.Until(ctx, o.waiter, s.gadget(), exists) }()
		Eventually(o.proxy.Answered).WithArguments(gadgetWatch, http.StatusOK).Should(Equal(2))

		stopped := make(chan error, 1)
		go func() { stopped <- o.stop() }()
		Eventually(idle).Should(Receive(MatchError(await.ErrStopped)))
		Eventually(o.state).Should(Equal(peering.StateDraining))
		Expect(ran).NotTo(Receive())

		By("finishing the run after the token has expired")
		o.expireTokens()
		slowStatus := o.proxy.Stall(statusWrites)
		Expect(admin.Create(ctx, s.gadget())).To(Succeed())
		Eventually(ran).Should(Receive(Succeed()))
		Eventually(slowStatus.Hits).ShouldNot(BeZero())
		Expect(s.holder(ctx)).To(HavePrefix("only"))
		Expect(o.proxy.Open(widgetWatch)).To(Equal(1))

		slowStatus.Heal()
		Eventually(stopped).Should(Receive(Succeed()))
		Expect(s.stored(ctx)).To(HaveField("Status.Message", "finished"))
		Expect(s.holder(ctx)).To(BeEmpty())
		Expect(o.proxy.Answered(tenuretest.Match{}, http.StatusUnauthorized)).NotTo(BeZero())
		Eventually(o.proxy.Open).WithArguments(tenuretest.Match{}).Should(BeZero())
	})
})
