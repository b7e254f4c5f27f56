package pairs

import (
	"context"
	"errors"
	"net/http"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/pkg/await"
	"github.com/tenure-operator/tenure/pkg/peering"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
	"github.com/tenure-operator/tenure/pkg/timers"
)

var _ = Describe("A hand-over", func() {
	var (
		s         scene
		low, high *operator
		events    *diary
	)
	BeforeEach(func(ctx SpecContext) {
		s, events = newScene(ctx), &diary{}
		low, high = s.newOperator("low", 0), s.newOperator("high", 1)
		high.addTimer(func(context.Context, *testapi.Widget) error {
			events.add("high ran")
			return nil
		})
	})
	waitInRun := func(ctx context.Context, widget *testapi.Widget) error {
		err := await.Until(ctx, low.waiter, s.gadget(), exists)
		switch {
		case err == nil:
			widget.Status.Message = "waited"
			events.add("low's wait succeeded")
		case errors.Is(err, context.Canceled) && errors.Is(context.Cause(ctx), timers.ErrPaused):
			events.add("low's wait was paused")
		default:
			events.add(err.Error())
		}
		return err
	}
	preempt := func() {
		GinkgoHelper()
		low.start()
		Eventually(low.proxy.Answered).WithArguments(gadgetWatch, http.StatusOK).Should(Equal(1))
		high.start()
	}

	It("lets a wait inside a run finish within the grace", func(ctx SpecContext) {
		low.addTimer(waitInRun)
		preempt()
		Eventually(low.state).Should(Equal(peering.StateDraining))
		Expect(admin.Create(ctx, s.gadget())).To(Succeed())
		Eventually(events.read).Should(Equal([]string{"low's wait succeeded", "high ran"}))
		Expect(s.stored(ctx)).To(HaveField("Status.Message", "waited"))
	})

	It("ends a wait inside a run after the grace, and leaves the waiter fit for the next term", func(ctx SpecContext) {
		low.addTimer(waitInRun, func(o *timers.Options[*testapi.Widget]) { o.Grace = 200 * time.Millisecond })
		preempt()
		Eventually(events.read).Should(Equal([]string{"low's wait was paused", "high ran"}))
		Eventually(low.proxy.Open).WithArguments(gadgetWatch).Should(BeZero())

		Expect(admin.Create(ctx, s.gadget())).To(Succeed())
		Expect(high.stop()).To(Succeed())
		Eventually(events.read).Should(Equal([]string{"low's wait was paused", "high ran", "low's wait succeeded"}))
	})

	It("goes through when the tokens of both replicas expire in the middle of it", func(ctx SpecContext) {
		low.addTimer(waitInRun)
		preempt()
		Eventually(low.state).Should(Equal(peering.StateDraining))
		low.expireTokens()
		high.expireTokens()
		Expect(admin.Create(ctx, s.gadget())).To(Succeed())

		Eventually(events.read).Should(Equal([]string{"low's wait succeeded", "high ran"}))
		Expect(s.stored(ctx)).To(HaveField("Status.Message", "waited"))
		for _, o := range []*operator{low, high} {
			Expect(o.proxy.Answered(tenuretest.Match{}, http.StatusUnauthorized)).NotTo(BeZero())
		}
	})
})
