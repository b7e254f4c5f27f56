package timers_test

import (
	"context"
	"sync/atomic"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	eventsv1 "k8s.io/api/events/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/pkg/tenuretest"
	"github.com/tenure-operator/tenure/pkg/timers"
)

var _ = Describe("A failure of every object", func() {
	It("has few Events under way while their requests hang, and one that counts the rest", func(ctx context.Context) {
		const objects = 100
		s := newSite(mayWatch, mayRecord)
		forMany(objects, func(name string) { s.create(name) })
		eventRequests := tenuretest.Match{Path: "/events"}
		stall := s.proxy.Stall(eventRequests)
		var down atomic.Bool
		timer := s.timer(options{Schedule: timers.Every(time.Second)}, func(context.Context, *widget) error {
			if down.Load() {
				return errBroken
			}
			return nil
		})
		connections := s.proxy.Connections()

		down.Store(true)
		Eventually(timer.Status).Should(HaveField("Failing", objects))
		Eventually(stall.Hits).Should(BeNumerically(">=", 10), "the first nine and the summary")
		Consistently(func() int { return s.proxy.Open(eventRequests) }).Should(BeNumerically("<=", 10))
		Expect(s.proxy.Connections()).To(Equal(connections))

		stall.Heal()
		Eventually(func() ([]eventsv1.Event, error) {
			list := &eventsv1.EventList{}
			err := cluster.Client().List(ctx, list, client.InNamespace(s.namespace))
			return list.Items, err
		}).Should(ContainElement(HaveField("Note", MatchRegexp(`broken \(.*: \d+ TaskFailing\)`))))
	})
})
