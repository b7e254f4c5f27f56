package timers_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenure-operator/tenure/pkg/timers"
)

func beingDeleted(obj *widget) { obj.DeletionTimestamp = new(metav1.Now()) }

// takingUnlessCancelled is a function that lasts for d.
func takingUnlessCancelled(d time.Duration) timers.Func[*widget] {
	return func(ctx context.Context, _ *widget) error {
		select {
		case <-time.After(d):
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func TestOnDeleteDoesNotWaitForABacklogOfSlots(t *testing.T) {
	simulate(t, func(w *world) {
		w.create("a", heldBy(finalizer))
		w.serve()
		for i := range 300 {
			w.create(fmt.Sprint(i), heldBy(finalizer))
		}
		var cleaned journal[time.Duration]
		w.timer(options{Schedule: atOne.Schedule, Workers: 1, Finalizer: finalizer, OnDelete: func(context.Context, *widget) error {
			cleaned.add(time.Since(w.began))
			return nil
		}}, takingUnlessCancelled(50*second))
		w.until(hour + second)
		w.edit("a", beingDeleted)
		w.until(6 * hour)
		w.Expect(cleaned.all()).To(HaveExactElements(BeNumerically("<", hour+2*time.Minute)))
	})
}

func TestSlowCallsOfOnDeleteKeepNoDaemonFromStarting(t *testing.T) {
	simulate(t, func(w *world) {
		for i := range 16 {
			w.create(fmt.Sprint(i), heldBy(finalizer), beingDeleted)
		}
		w.daemon(daemonOptions{Finalizer: finalizer, OnDelete: w.block}, w.block)
		w.create("a", heldBy(finalizer))
		w.sleep(hour)
		w.Expect(w.times("a")).To(HaveLen(1))
	})
}

func TestAPredecessorsOnDeleteDoesNotCountForItsReplacement(t *testing.T) {
	start := func(w *world) *journal[string] {
		cleaned := &journal[string]{}
		w.create("a", value("first"), heldBy(finalizer), beingDeleted)
		w.serve()
		w.timer(options{Schedule: timers.FixedDelay(day), Finalizer: finalizer, OnDelete: func(_ context.Context, obj *widget) error {
			cleaned.add(obj.Spec.Value)
			time.Sleep(30 * second)
			return nil
		}}, nil)
		w.remove("a") // somebody has removed the finalizer
		w.create("a", value("second"), heldBy(finalizer))
		return cleaned
	}
	t.Run("as its clean-up", func(t *testing.T) {
		simulate(t, func(w *world) {
			cleaned := start(w)
			w.edit("a", beingDeleted)
			w.sleep(hour)
			w.Expect(cleaned.all()).To(HaveExactElements("first", "second"))
		})
	})
	t.Run("as its first run", func(t *testing.T) {
		simulate(t, func(w *world) {
			start(w)
			w.sleep(hour)
			w.Expect(w.times("a")).To(Equal(seconds(30)))
		})
	})
}
