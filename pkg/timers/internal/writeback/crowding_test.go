package writeback

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"

	"github.com/tenure-operator/tenure/internal/testing/testapi"
)

// sibling returns another timer's writer, on the same client.
func (r *rig) sibling() *rig {
	other := &rig{WithT: r.WithT, server: r.server, goals: map[*Object[*widget]]Goal{}}
	opts := r.writer.opts
	opts.Notify = other.notified
	other.writer = NewWriter(r.writer.ctx, NewKind(r.server, &widget{}, gvk), opts)
	return other
}

func TestAStopFlushesAtThePaceThatWritesReallyHave(t *testing.T) {
	for name, test := range map[string]struct {
		qps                   float32
		timers, objects, runs int
		latency, stopAt       time.Duration
		wantLanded            int
	}{
		"twelve timers on one limit": {20, 12, 50, 16, 0, 12 * time.Second, 240},
		"four timers on a low limit": {5, 4, 50, 16, 0, 15 * time.Second, 75},
		"slow answers, many workers": {unlimited, 1, 1300, 600, 2 * time.Second, 10500 * time.Millisecond, 640},
		"answers near the grace":     {unlimited, 1, 100, 16, 4 * time.Second, 12500 * time.Millisecond, 48},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, test.qps, test.runs, func(r *rig) {
				r.setFault(onStatus(fault{delay: test.latency}))
				var timers []*rig
				var stops []func() int
				for i := range test.timers {
					timer := r.sibling()
					defer func() { <-timer.writer.Close() }()
					objects := make([]*Object[*widget], test.objects)
					for j := range objects {
						objects[j] = timer.writer.Track(r.change(fmt.Sprint(i, "-", j), func(*widget) {}))
					}
					timers, stops = append(timers, timer), append(stops, timer.runAll(objects))
				}
				sleep(test.stopAt)
				landed, ran := r.landed(), 0
				for i, timer := range timers {
					ran += stops[i]()
					timer.writer.Drain()
				}
				sleep(grace)
				r.Expect(landed).To(BeNumerically(">=", test.wantLanded), "holding runs back costs no throughput")
				r.Expect(r.landed()).To(Equal(ran))
			})
		})
	}
}

func TestFieldsThatNeedEachOtherOutliveARefusedOne(t *testing.T) {
	simulate(t, unlimited, 16, func(r *rig) {
		r.setFault(func(_ bool, body string) fault {
			if strings.Contains(body, "bad") || strings.Contains(body, "count") != strings.Contains(body, "observedGeneration") {
				return fault{code: http.StatusForbidden, message: `admission webhook "a" denied the request`}
			}
			return fault{}
		})
		o := r.track(1)[0]
		r.run(context.Background(), o, func(status *testapi.Status) { status.Count, status.Message, status.ObservedGeneration = 1, "bad", 1 })
		sleep(time.Minute)
		r.Expect(r.get("0").Status).To(Equal(testapi.Status{Count: 1, ObservedGeneration: 1}))
		r.Expect(r.failures()).To(ConsistOf(MatchError(ContainSubstring("dropped for status.message: admission webhook"))))
		r.Expect(r.writer.Pending()).To(BeZero())
	})
}
