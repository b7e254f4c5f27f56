package writeback

import (
	"fmt"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// sibling returns another timer's writer, on the same client.
func (r *rig) sibling(sharers *Sharers) *rig {
	other := &rig{WithT: r.WithT, server: r.server, goals: map[*Object[*widget]]Goal{}}
	opts := r.writer.opts
	opts.Sharers = sharers
	other.writer = NewDispatcher(NewKind(r.server, &widget{}, gvk), opts).NewWriter(r.writer.ctx, other.notified)
	return other
}

func TestAStopFlushesAtThePaceThatWritesReallyHave(t *testing.T) {
	for name, test := range map[string]struct {
		qps                   float32
		timers, objects, runs int
		latency, stopAt       time.Duration
		wantLanded            int
	}{
		"twelve timers on one limit":                  {20, 12, 50, 16, 0, 12 * time.Second, 240},
		"four timers on a low limit":                  {5, 4, 50, 16, 0, 15 * time.Second, 75},
		"twelve timers, stopped in their first round": {20, 12, 50, 16, 0, 4500 * time.Millisecond, 90},
		"four timers, stopped in their first round":   {5, 4, 50, 16, 0, 4500 * time.Millisecond, 22},
		"slow answers, many workers":                  {unlimited, 1, 1300, 600, 2 * time.Second, 10500 * time.Millisecond, 640},
		"answers near the grace":                      {unlimited, 1, 100, 16, 4 * time.Second, 12500 * time.Millisecond, 48},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, test.qps, test.runs, func(r *rig) {
				r.setFault(onStatus(fault{delay: test.latency}))
				var timers []*rig
				var sharers Sharers
				var tracked [][]*Object[*widget]
				var stops []func() int
				for i := range test.timers {
					timer := r.sibling(&sharers)
					defer func() { <-timer.writer.Close() }()
					objects := make([]*Object[*widget], test.objects)
					for j := range objects {
						objects[j] = timer.writer.Track(r.change(fmt.Sprint(i, "-", j), func(*widget) {}))
					}
					timers, tracked = append(timers, timer), append(tracked, objects)
				}
				for i, timer := range timers {
					stops = append(stops, timer.runAll(tracked[i]))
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

func TestARemovalWaitsForNoBacklogOfOtherTimers(t *testing.T) {
	simulate(t, 20, 16, func(r *rig) {
		var sharers Sharers
		timers := make([]*rig, 8)
		for i := range timers {
			timers[i] = r.sibling(&sharers)
			defer func() { <-timers[i].writer.Close() }()
		}
		for i, timer := range timers {
			objects := make([]*Object[*widget], 50)
			for j := range objects {
				objects[j] = timer.writer.Track(r.change(fmt.Sprint(i, "-", j), func(*widget) {}))
			}
			defer timer.runAll(objects)()
		}
		doomed := r.track(1)[0]
		sleep(5 * time.Second)
		doomed.Observe(r.change("0", func(obj *widget) { obj.DeletionTimestamp = new(metav1.Now()) }))
		r.want(doomed, RemoveIfUnmatched)
		sleep(time.Second)
		r.Expect(r.get("0")).To(BeNil())
		r.Expect(timers[0].writer.Pending()).NotTo(BeZero(), "there was a backlog")
	})
}

func TestTheWritersOfManyTermsShareOneBoundAndCloseAlone(t *testing.T) {
	simulate(t, unlimited, 16, func(r *rig) {
		const terms = 100
		r.setFault(func(bool, string) fault { return fault{delay: time.Second} })
		var writer *Writer[*widget]
		for i := range terms {
			writer = r.writer.NewWriter(r.writer.ctx, r.notified)
			r.want(writer.Track(r.change(fmt.Sprint(i), func(*widget) {})), Add)
		}
		<-writer.Close()
		sleep(time.Minute)
		r.with(func() { r.Expect([]int{r.patches, r.mostOpen}).To(Equal([]int{terms - 1, minWidth})) })
		r.Expect(r.get(fmt.Sprint(terms - 1)).Finalizers).To(BeEmpty())
	})
}
