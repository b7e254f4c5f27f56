package timerstest_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	v1 "github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/pkg/timers"
	"github.com/tenure-operator/tenure/pkg/timers/timerstest"
)

// The manual shows this file's tests.

var scheme = v1.Scheme()

func renew(ctx context.Context, widget *v1.Widget) error {
	widget.Status.Count++
	return timers.SetNextRun(ctx, timers.RunFrom(ctx).Scheduled.Add(time.Hour))
}

func TestRenew(t *testing.T) {
	g, noon := NewWithT(t), time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)
	result, err := timerstest.Call(t.Context(), renew, &v1.Widget{}, timers.Run{Scheduled: noon, Attempt: 1})
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(result.Object.Status.Count).To(BeEquivalentTo(1))
	g.Expect(result.NextRun).To(Equal(noon.Add(time.Hour)))
}

func TestRenewalsForADay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := NewWithT(t)
		widget := &v1.Widget{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "a"}}
		c := fake.NewClientBuilder().WithScheme(scheme).WithObjects(widget).WithStatusSubresource(widget).Build()
		mgr, err := timerstest.NewManager(c)
		g.Expect(err).NotTo(HaveOccurred())
		timer, err := timers.New(mgr, &v1.Widget{}, renew, timers.Options[*v1.Widget]{
			Name: "renew", Schedule: timers.Every(24 * time.Hour), PatchStatus: true,
		})
		g.Expect(err).NotTo(HaveOccurred())
		g.Expect(mgr.Add(timer)).To(Succeed())
		stopped := make(chan error, 1)
		go func() { stopped <- mgr.Start(t.Context()) }()
		t.Cleanup(func() { g.Expect(<-stopped).To(Succeed()) })

		time.Sleep(23*time.Hour + time.Minute) // on the bubble's fake clock
		g.Expect(c.Get(t.Context(), client.ObjectKeyFromObject(widget), widget)).To(Succeed())
		g.Expect(widget.Status.Count).To(BeEquivalentTo(24))
	})
}
