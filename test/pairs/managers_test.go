package pairs

import (
	"context"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	ctrlmetrics "sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/await"
)

var _ = Describe("Two managers in one process, with timers and token sources of the same names,", func() {
	It("share the metrics registry and nothing else", func(ctx SpecContext) {
		scenes := []scene{newScene(ctx), newScene(ctx)}
		var operators []*operator
		for _, s := range scenes {
			o := s.newOperator("same-identity", 0)
			o.addTimer(func(_ context.Context, widget *testapi.Widget) error {
				widget.Status.Count++
				widget.Status.Message = s.election
				return nil
			})
			o.start()
			operators = append(operators, o)
		}
		for i, s := range scenes {
			Eventually(s.stored).WithContext(ctx).Should(HaveField("Status.Message", s.election))
			Expect(operators[i].namespaces.Namespaces()).To(ConsistOf(s.widget.Namespace))
		}
		Expect(ctrlmetrics.Registry.Gather()).Error().NotTo(HaveOccurred())
		Expect(testkit.Metric("tenure_timers_tasks", "name", "pair")).To(BeEquivalentTo(2))

		Expect(operators[0].stop()).To(Succeed())
		Expect(testkit.Metric("tenure_timers_tasks", "name", "pair")).To(BeEquivalentTo(1))
		survivor := scenes[1]
		count := must(survivor.stored(ctx)).Status.Count
		Expect(await.Until(ctx, operators[1].waiter, survivor.widget, func(widget *testapi.Widget) (bool, error) {
			return widget.Status.Count > count, nil
		})).To(Succeed())
	}, SpecTimeout(2*patience))
})
