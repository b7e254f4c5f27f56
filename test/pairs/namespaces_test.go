package pairs

import (
	"context"
	"sync/atomic"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/pkg/peering"
	"github.com/tenure-operator/tenure/pkg/timers"
)

const finalizer = "test.tenure.dev/timer"

func withFinalizer(o *timers.Options[*testapi.Widget]) { o.Finalizer = finalizer }

// awaitCachedFinalizer is for a spec that deselects next. Until the cache shows the finalizer, the namespace would
// count as dropped.
func (o *operator) awaitCachedFinalizer(ctx context.Context, widget *testapi.Widget) {
	GinkgoHelper()
	Eventually(func() ([]string, error) {
		var cached testapi.Widget
		err := o.GetCache().Get(ctx, client.ObjectKeyFromObject(widget), &cached)
		return cached.Finalizers, err
	}).Should(ConsistOf(finalizer))
}

var _ = Describe("A timer with a finalizer, in a namespace that is deselected,", func() {
	It("holds the namespace until its run has returned, then lets both go, and comes back with it", func(ctx SpecContext) {
		s := newScene(ctx)
		o := s.newOperator("only", 0)
		var runs atomic.Int32
		causes, finish := make(chan error, 1), make(chan struct{})
		o.addTimer(func(ctx context.Context, _ *testapi.Widget) error {
			if runs.Add(1) == 1 {
				<-ctx.Done()
				causes <- context.Cause(ctx)
				<-finish
			}
			return nil
		}, withFinalizer)
		o.start()
		Eventually(runs.Load).ShouldNot(BeZero())
		o.awaitCachedFinalizer(ctx, s.widget)

		s.label(ctx, "nobody")
		Eventually(causes).Should(Receive(MatchError(timers.ErrNamespaceLeft)))
		Consistently(o.namespaces.Namespaces).Should(ConsistOf(s.widget.Namespace))
		Expect(s.stored(ctx)).To(HaveField("Finalizers", ConsistOf(finalizer)))

		close(finish)
		Eventually(o.namespaces.Namespaces).Should(BeEmpty())
		Expect(s.stored(ctx)).To(HaveField("Finalizers", BeEmpty()))
		Expect(runs.Load()).To(BeEquivalentTo(1))

		s.label(ctx, s.election)
		Eventually(runs.Load).Should(BeNumerically(">", 1))
		Expect(s.stored(ctx)).To(HaveField("Finalizers", ConsistOf(finalizer)))
	})

	It("has its finalizer removed by the next term, if no replica was active at the time", func(ctx SpecContext) {
		s := newScene(ctx)
		o := s.newOperator("only", 0)
		var runs atomic.Int32
		o.addTimer(func(context.Context, *testapi.Widget) error {
			runs.Add(1)
			return nil
		}, withFinalizer)
		o.start()
		Eventually(runs.Load).ShouldNot(BeZero())
		o.awaitCachedFinalizer(ctx, s.widget)

		Expect(peering.Freeze(ctx, cluster.Config(), s.lease(), peering.FreezeOptions{Duration: leaseDuration})).To(Succeed())
		before := runs.Load()
		s.label(ctx, "nobody")
		Eventually(o.namespaces.Selected).WithArguments(s.widget.Namespace).Should(BeFalse())
		Consistently(o.namespaces.Namespaces).Should(ConsistOf(s.widget.Namespace))

		Expect(peering.Resume(ctx, cluster.Config(), s.lease())).To(Succeed())
		Eventually(o.namespaces.Namespaces).Should(BeEmpty())
		Expect(s.stored(ctx)).To(HaveField("Finalizers", BeEmpty()))
		Expect(runs.Load()).To(Equal(before))
	})
})
