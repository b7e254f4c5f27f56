package ledger

import (
	"errors"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/timers/internal/deferring"
	"github.com/tenure-operator/tenure/pkg/timers/internal/instruments"
	"github.com/tenure-operator/tenure/pkg/timers/internal/reporter"
	"github.com/tenure-operator/tenure/pkg/timers/internal/task"
)

// sent has the messages of log lines and the reasons of Events.
type sent []string

func (s *sent) Log(line reporter.Line)      { *s = append(*s, line.Message) }
func (s *sent) Record(event reporter.Event) { *s = append(*s, event.Reason) }
func (s *sent) Flush()                      {}

func newBook(t *testing.T) (*Book, *sent) {
	metrics, err := instruments.New(t.Name())
	NewWithT(t).Expect(err).To(Succeed())
	reports := &sent{}
	return NewBook(metrics, reports), reports
}

func TestClosingALedgerTakesOnlyItsOwnTasksOutOfTheGauges(t *testing.T) {
	g := NewWithT(t)
	gauges := func() Counts {
		read := func(metric string) int { return int(testkit.Metric("tenure_timers_"+metric, "name", t.Name())) }
		return Counts{Tasks: read("tasks"), Failing: read("failing_tasks"), Paused: read("paused_tasks")}
	}
	book, _ := newBook(t)
	var mu deferring.Mutex
	mu.Lock()
	defer mu.Unlock()
	a, b := book.Open(&mu), book.Open(&mu)
	a.TaskBegan()
	b.TaskBegan()
	var mark PauseMark
	a.CountPaused(&mark, true)
	a.CountPaused(&mark, true)
	b.HealthChanged(&metav1.ObjectMeta{}, task.Transition{Failing: 1})
	g.Expect(a.Counts()).To(Equal(Counts{Tasks: 1, Paused: 1}))
	g.Expect(gauges()).To(Equal(Counts{Tasks: 2, Failing: 1, Paused: 1}))

	a.Close()
	g.Expect(gauges()).To(Equal(Counts{Tasks: 1, Failing: 1}))
	b.TaskEnded(true)
	g.Expect(gauges()).To(BeZero())
}

func TestReportsWaitForTheUnlockAndRepeatsAreLeftOut(t *testing.T) {
	g, obj, err := NewWithT(t), &metav1.ObjectMeta{}, errors.New("broken")
	book, reports := newBook(t)
	var mu deferring.Mutex
	l := book.Open(&mu)
	mu.Lock()
	l.ScheduleFailed(obj, err, false)
	l.ScheduleFailed(obj, err, true)
	l.HealthChanged(obj, task.Transition{Reason: task.ReasonFailing, Err: err})
	l.WritesLag(obj, time.Hour, time.Hour)
	l.WritesLag(obj, time.Hour, time.Hour+time.Second)
	g.Expect(*reports).To(BeEmpty())
	g.Expect(book.LastError()).To(MatchError(err))

	mu.Unlock()
	g.Expect(*reports).To(HaveExactElements("Cannot schedule the object", task.ReasonFailing, HavePrefix("Runs are late")))
}
