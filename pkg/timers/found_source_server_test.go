package timers_test

import (
	"context"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenure-operator/tenure/pkg/timers"
)

var _ = Describe("A manager that stops", func() {
	It("cancels the reconcile of a tick at once, as it does any other", func() {
		s := newSite(mayWatch)
		s.create("a")
		src := must(timers.NewTickSource(s.mgr, &widget{}, options{Name: s.name, Schedule: timers.Every(day), DisableEvents: true}))
		waitForStop := reconcile.Func(func(ctx context.Context, _ ctrl.Request) (ctrl.Result, error) {
			<-ctx.Done()
			return ctrl.Result{}, ctx.Err()
		})
		Expect(ctrl.NewControllerManagedBy(s.mgr).Named(s.name).WatchesRawSource(src).Complete(src.Reconciler(waitForStop))).To(Succeed())
		stop := s.start()
		Eventually(src.Status).Should(HaveField("Running", 1))
		began := time.Now()
		Expect(stop()).To(Succeed())
		Expect(time.Since(began)).To(BeNumerically("<", 3*second))
		Expect(src.Status().LastError).NotTo(HaveOccurred())
	})
})
