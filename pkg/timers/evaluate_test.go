package timers

import (
	"errors"
	"testing"

	. "github.com/onsi/gomega"
	"golang.org/x/time/rate"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/lru"

	"github.com/tenure-operator/tenure/internal/controls"
	"github.com/tenure-operator/tenure/pkg/timers/internal/schedule"
	"github.com/tenure-operator/tenure/pkg/timers/internal/task"
)

type object = *metav1.PartialObjectMetadata

func with(meta metav1.ObjectMeta) object { return &metav1.PartialObjectMetadata{ObjectMeta: meta} }

func TestWhyAnObjectHasNoTask(t *testing.T) {
	g := NewWithT(t)
	team := labels.Set{"team": "a"}
	opts := Options[object]{Selector: team.AsSelector(), When: func(obj object) bool { return obj.Name != "off" }}
	g.Expect(evaluateWith(opts, with(metav1.ObjectMeta{Labels: team})).Unwanted).To(Succeed())
	g.Expect(evaluateWith(opts, with(metav1.ObjectMeta{})).Unwanted).To(MatchError(ErrUnmatched))
	g.Expect(evaluateWith(opts, with(metav1.ObjectMeta{Labels: team, Name: "off"})).Unwanted).To(MatchError(ErrUnmatched))
	g.Expect(evaluateWith(opts, with(metav1.ObjectMeta{DeletionTimestamp: new(metav1.Now())})).Unwanted).To(MatchError(ErrDeleted))
}

// An object that lost its task would lose its finalizer too.
func TestAFaultOfTheAdoptersFunctionsKeepsTheTaskAndItsOrders(t *testing.T) {
	for want, opts := range map[string]Options[object]{
		"oops":                 {When: func(object) bool { panic("oops") }},
		"invalid schedule: no": {ScheduleFor: func(object) (Schedule, error) { return nil, errors.New("no") }},
		"the interval is 0s":   {ScheduleFor: func(object) (Schedule, error) { return schedule.Interval{}, nil }},
		"invalid windows[0]":   {WindowsFor: func(object) ([]Window, error) { return []Window{{Start: "soon"}}, nil }},
		"its burst is 0":       {LimiterFor: func(object) *rate.Limiter { return rate.NewLimiter(1, 0) }},
	} {
		t.Run(want, func(t *testing.T) {
			g := NewWithT(t)
			opts.Name, opts.Controls = "backup", true
			result := evaluateWith(opts, with(metav1.ObjectMeta{Annotations: map[string]string{controls.PausedKey: "true"}}))
			g.Expect(result.Err).To(MatchError(ContainSubstring(want)))
			g.Expect(result.Unwanted).To(Succeed())
			var state task.Task
			state.Reset(&task.Policy{Steers: true})
			g.Expect(state.Evaluated(&task.Policy{}, &result, instant{}).Paused).To(BeTrue())
		})
	}
}

func evaluateWith(opts Options[object], obj object) task.Evaluation {
	e := &engine[object]{opts: opts, siblings: &siblings{}, knownWindows: lru.New(1)}
	return e.evaluate(obj)
}
