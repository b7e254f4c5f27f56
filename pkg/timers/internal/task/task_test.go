package task

import (
	"errors"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenure-operator/tenure/internal/backoff"
	"github.com/tenure-operator/tenure/pkg/timers/internal/duequeue"
	"github.com/tenure-operator/tenure/pkg/timers/internal/schedule"
)

var policy = &Policy{Backoff: backoff.Exponential{Initial: time.Second, Max: time.Hour}}

func at(second int64) duequeue.Instant {
	return duequeue.Instant{Time: time.Unix(1e9+second, 0), Elapsed: time.Duration(1+second) * time.Second}
}

func plan(a *Task, now duequeue.Instant) {
	query, _ := a.BeginPlan(policy, now)
	a.SetPlan(query.Answer())
}

// serve starts a run, and returns its slot.
func serve(a *Task, now duequeue.Instant) time.Time {
	a.BeginRun()
	backlog, _ := a.TakeBacklog(policy, now)
	slot := backlog.Latest()
	a.ServeSlot(slot, now)
	plan(a, now)
	return slot
}

// everyMinute returns a task whose first run started at second 0.
func everyMinute() *Task {
	a := &Task{}
	a.Begin(policy, &metav1.ObjectMeta{}, at(0))
	a.Evaluated(policy, &Evaluation{Schedule: schedule.Interval{Period: time.Minute}}, at(0))
	plan(a, at(0))
	serve(a, at(0))
	return a
}

func TestMissedSlotsCollapseAndAForcedRunMovesNone(t *testing.T) {
	g, a := NewWithT(t), everyMinute()
	g.Expect(serve(a, at(200))).To(Equal(at(180).Time))
	a.Force()
	g.Expect(a.Forecast(policy, false, at(210))).To(Equal(at(210).Time))
	a.BeginRun()
	g.Expect(a.Forecast(policy, false, at(210))).To(Equal(at(240).Time))
	g.Expect(a.End(policy)).To(BeFalse())
	g.Expect(a.Forecast(policy, false, at(210))).To(BeZero())
}

func TestAFailureIsRetriedAndATerminalOneWaitsForAnEdit(t *testing.T) {
	g, a, err := NewWithT(t), everyMinute(), errors.New("down")
	g.Expect(a.RunFailed(policy, &Failure{Err: err}, at(0).Time, false, at(5)).Reason).To(Equal(ReasonFailing))
	g.Expect(a.Forecast(policy, false, at(5))).To(Equal(at(6).Time))
	g.Expect(a.BeginRun()).To(BeEquivalentTo(2))

	a.RunFailed(policy, &Failure{Err: err, Terminal: true}, at(0).Time, false, at(6))
	g.Expect(a.Forecast(policy, false, at(6))).To(BeZero())
	a.Updated(policy, Change{Edit: true}, false, at(7))
	g.Expect(a.Forecast(policy, false, at(7))).To(Equal(at(60).Time))

	g.Expect(a.RunSucceeded().Reason).To(Equal(ReasonRecovered))
	g.Expect(a.health).To(BeNil())
}

func TestOnlyTheLatestDeferredPlanCounts(t *testing.T) {
	g, a := NewWithT(t), everyMinute()
	first := a.DeferPlan()
	a.BeginPlan(policy, at(1))
	second := a.DeferPlan()
	g.Expect(a.ResumePlan(first)).To(BeFalse())
	g.Expect(a.Planning()).To(BeTrue())
	g.Expect(a.ResumePlan(second)).To(BeTrue())
	g.Expect(a.Planning()).To(BeFalse())
}

func TestATickDoesNotAllocate(t *testing.T) {
	a, second := everyMinute(), int64(0)
	NewWithT(t).Expect(testing.AllocsPerRun(100, func() {
		second += 60
		serve(a, at(second))
		a.RunSucceeded()
		a.Due(policy, at(second))
	})).To(BeZero())
}
