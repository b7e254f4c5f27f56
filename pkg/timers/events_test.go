package timers

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
)

var errBroken = errors.New("broken")

// fixture is an eventSender, and the recorder that lists its Events.
type fixture struct {
	*WithT
	*eventSender
	leaseLost atomic.Bool

	mu   sync.Mutex
	sent []string
}

func simulate(t *testing.T, test func(*fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{WithT: NewWithT(t)}
		f.eventSender = &eventSender{
			timerName: "ping", bucket: newEventBucket(), recorder: f,
			leaseHeld: func(types.NamespacedName) bool { return !f.leaseLost.Load() },
		}
		test(f)
	})
}

func (f *fixture) Eventf(regarding, _ runtime.Object, eventType, reason, _, note string, args ...any) {
	f.add(strings.Join([]string{regarding.(*corev1.ObjectReference).Name, eventType, reason, fmt.Sprintf(note, args...)}, " "))
}

func (f *fixture) add(text string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.sent = append(f.sent, text)
}

func (f *fixture) sentAfter(wait time.Duration) []string {
	time.Sleep(wait)
	synctest.Wait()
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.sent)
}

func named(i int) object { return with(metav1.ObjectMeta{Name: fmt.Sprint(i)}) }

func (f *fixture) fail(objects int, err error) {
	for i := range objects {
		f.record(event{obj: named(i), reason: "Failing", err: err})
	}
}

func TestEventsBeyondTheBurstBecomeOneSummary(t *testing.T) {
	simulate(t, func(f *fixture) {
		f.fail(1000, errBroken)
		f.Expect(f.sentAfter(0)).To(HaveLen(9))
		f.Expect(f.sentAfter(time.Hour)[9:]).To(ConsistOf("999 Warning Failing ping: broken (stands for this timer's suppressed Events: 991 Failing)"))
	})
}

func TestALongErrorLeavesRoomForTheSummary(t *testing.T) {
	simulate(t, func(f *fixture) {
		f.fail(12, errors.New(strings.Repeat("x", 2000)))
		note := strings.TrimPrefix(f.sentAfter(time.Minute)[9], "11 Warning Failing ")
		f.Expect(note).To(And(HaveLen(1024), HaveSuffix("3 Failing)")))
	})
}

func TestARecoveryIsNotFollowedByItsOwnFailure(t *testing.T) {
	simulate(t, func(f *fixture) {
		f.fail(11, errBroken)
		f.record(event{obj: named(10), reason: "Recovered"})
		f.Expect(f.sentAfter(time.Minute)[9:]).To(ConsistOf(HavePrefix("10 Normal Recovered")))
	})
}

func TestAFlappingObjectLeavesRoomForOthers(t *testing.T) {
	simulate(t, func(f *fixture) {
		for range 1000 {
			time.Sleep(100 * time.Millisecond)
			f.fail(1, errBroken)
		}
		f.record(event{obj: named(7), reason: "Failing", err: errBroken})
		f.Expect(f.sentAfter(0)).To(ContainElement("7 Warning Failing ping: broken"))
	})
}

func TestNoSummaryIsRecordedOnceTheLeaseIsLost(t *testing.T) {
	simulate(t, func(f *fixture) {
		f.fail(1000, errBroken)
		f.leaseLost.Store(true)
		f.Expect(f.sentAfter(time.Hour)).To(HaveLen(9))
	})
}

func TestAFewObjectsGetTheirOwnEventsAndRecoveries(t *testing.T) {
	simulate(t, func(f *fixture) {
		f.fail(9, errBroken)
		f.Expect(f.sentAfter(0)).To(And(HaveLen(9), HaveEach(HaveSuffix("ping: broken"))))
		time.Sleep(time.Hour)
		for i := range 9 {
			f.record(event{obj: named(i), reason: "Recovered"})
		}
		f.Expect(f.sentAfter(0)[9:]).To(And(HaveLen(9), HaveEach(HaveSuffix("ping has recovered"))))
	})
}

func TestAStopSendsTheSummary(t *testing.T) {
	simulate(t, func(f *fixture) {
		f.fail(20, errBroken)
		f.flush()
		f.Expect(f.sentAfter(0)[9:]).To(ConsistOf(HaveSuffix("11 Failing)")))
		f.Expect(f.sentAfter(time.Hour)).To(HaveLen(10))
	})
}
