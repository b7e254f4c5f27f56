package reporter_test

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

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tenure-operator/tenure/pkg/timers/internal/reporter"
)

var errBroken = errors.New("broken")

// fixture is a Reporter whose Events and log lines end up in one list.
type fixture struct {
	*WithT
	*reporter.Reporter
	leaseLost atomic.Bool

	mu   sync.Mutex
	sent []string
}

func simulate(t *testing.T, test func(*fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{WithT: NewWithT(t)}
		log := funcr.New(func(_, line string) { f.add(line) }, funcr.Options{})
		f.Reporter = reporter.New(reporter.Options{
			Name: "ping", Budget: reporter.NewBudget(), Recorder: f,
			Logger:    func(obj metav1.Object) logr.Logger { return log.WithValues("name", obj.GetName()) },
			MayRecord: func(types.NamespacedName) bool { return !f.leaseLost.Load() },
		})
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

func named(i int) metav1.Object { return &metav1.ObjectMeta{Name: fmt.Sprint(i)} }

func (f *fixture) fail(objects int, err error) {
	for i := range objects {
		f.Record(reporter.Event{Object: named(i), Reason: "Failing", Err: err})
	}
}

func TestEventsBeyondTheBurstBecomeOneSummary(t *testing.T) {
	simulate(t, func(f *fixture) {
		f.fail(1000, errBroken)
		f.Expect(f.sentAfter(0)).To(HaveLen(3))
		f.Expect(f.sentAfter(time.Hour)[3:]).To(ConsistOf("999 Warning Failing ping: broken (stands for this timer's suppressed Events: 997 Failing)"))
	})
}

func TestAHandfulOfObjectsGetTheirOwnEventsAndRecoveries(t *testing.T) {
	simulate(t, func(f *fixture) {
		f.fail(10, errBroken)
		f.Expect(f.sentAfter(5 * time.Second)).To(And(HaveLen(10), HaveEach(HaveSuffix("ping: broken"))))
		time.Sleep(time.Hour)
		for i := range 10 {
			f.Record(reporter.Event{Object: named(i), Reason: "Recovered"})
		}
		f.Expect(f.sentAfter(0)[10:]).To(And(HaveLen(10), HaveEach(HaveSuffix("ping has recovered"))))
	})
}

func TestALongErrorLeavesRoomForTheSummary(t *testing.T) {
	simulate(t, func(f *fixture) {
		f.fail(12, errors.New(strings.Repeat("x", 2000)))
		note := strings.TrimPrefix(f.sentAfter(time.Minute)[3], "11 Warning Failing ")
		f.Expect(note).To(And(HaveLen(1024), HaveSuffix("9 Failing)")))
	})
}

func TestARecoveryIsNotFollowedByItsOwnFailure(t *testing.T) {
	simulate(t, func(f *fixture) {
		f.fail(11, errBroken)
		f.Record(reporter.Event{Object: named(10), Reason: "Recovered"})
		f.Expect(f.sentAfter(time.Minute)[3:]).To(ConsistOf(HavePrefix("10 Normal Recovered")))
	})
}

func TestAFlappingObjectLeavesRoomForOthers(t *testing.T) {
	simulate(t, func(f *fixture) {
		for range 1000 {
			time.Sleep(100 * time.Millisecond)
			f.fail(1, errBroken)
		}
		f.Record(reporter.Event{Object: named(7), Reason: "Failing", Err: errBroken})
		f.Expect(f.sentAfter(0)).To(ContainElement("7 Warning Failing ping: broken"))
	})
}

func TestNoSummaryIsRecordedOnceTheLeaseIsLost(t *testing.T) {
	simulate(t, func(f *fixture) {
		f.fail(1000, errBroken)
		f.leaseLost.Store(true)
		f.Expect(f.sentAfter(time.Hour)).To(HaveLen(3))
	})
}

func TestLogLinesAreSummarizedByMessageAndFlushedAtTheStop(t *testing.T) {
	simulate(t, func(f *fixture) {
		for i := range 1000 {
			f.Log(reporter.Line{Object: named(i), Err: errBroken, Message: "Failed", KeysAndValues: []any{"attempt", 1}})
		}
		f.Log(reporter.Line{Object: named(1), Message: "Stuck"})
		f.Log(reporter.Line{Object: named(2), Message: "Stuck"})
		f.Expect(f.sentAfter(0)[30:]).To(ConsistOf(ContainSubstring(`"msg"="Stuck" "name"="1"`)))
		f.Flush()
		f.Expect(f.sentAfter(0)[31:]).To(ConsistOf(
			HaveSuffix(`"error"="broken" "name"="999" "suppressed"=970 "original"="Failed" "attempt"=1`),
			HaveSuffix(`"msg"="Stuck" "name"="2"`)))
		f.Expect(f.sentAfter(time.Hour)).To(HaveLen(33))
	})
}
