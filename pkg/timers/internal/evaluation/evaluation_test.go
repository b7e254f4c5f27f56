package evaluation

import (
	"errors"
	"testing"
	"time"

	"github.com/go-logr/logr"
	. "github.com/onsi/gomega"
	"golang.org/x/time/rate"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/tenure-operator/tenure/internal/controls"
	"github.com/tenure-operator/tenure/pkg/timers/internal/slots"
	"github.com/tenure-operator/tenure/pkg/timers/internal/steering"
	"github.com/tenure-operator/tenure/pkg/timers/internal/unitcheck"
	"github.com/tenure-operator/tenure/pkg/timers/internal/windows"
)

type object = *metav1.PartialObjectMetadata

func with(meta metav1.ObjectMeta) object { return &metav1.PartialObjectMetadata{ObjectMeta: meta} }

func TestWhyAnObjectHasNoTask(t *testing.T) {
	g := NewWithT(t)
	team := labels.Set{"team": "a"}
	rules := Rules[object]{Selector: team.AsSelector(), When: func(obj object) bool { return obj.Name != "off" }}
	g.Expect(rules.Evaluate(with(metav1.ObjectMeta{Labels: team})).Unwanted).To(Succeed())
	g.Expect(rules.Evaluate(with(metav1.ObjectMeta{})).Unwanted).To(MatchError(ErrUnmatched))
	g.Expect(rules.Evaluate(with(metav1.ObjectMeta{Labels: team, Name: "off"})).Unwanted).To(MatchError(ErrUnmatched))
	g.Expect(rules.Evaluate(with(metav1.ObjectMeta{DeletionTimestamp: new(metav1.Now())})).Unwanted).To(MatchError(ErrDeleted))
}

// An object that lost its task would lose its finalizer too.
func TestAFaultOfTheAdoptersFunctionsKeepsTheTaskAndItsOrders(t *testing.T) {
	for want, rules := range map[string]Rules[object]{
		"oops":                 {When: func(object) bool { panic("oops") }},
		"invalid schedule: no": {ScheduleFor: func(object) (slots.Schedule, error) { return nil, errors.New("no") }},
		"the interval is 0s":   {ScheduleFor: func(object) (slots.Schedule, error) { return slots.Interval{}, nil }},
		"invalid windows[0]":   {WindowsFor: func(object) ([]windows.Spec, error) { return []windows.Spec{{Start: "soon"}}, nil }},
		"its burst is 0":       {LimiterFor: func(object) *rate.Limiter { return rate.NewLimiter(1, 0) }},
	} {
		t.Run(want, func(t *testing.T) {
			g := NewWithT(t)
			rules.Controlled, rules.Units = "backup", unitcheck.New(logr.Discard())
			result := rules.Evaluate(with(metav1.ObjectMeta{Annotations: map[string]string{controls.PausedKey: "true"}}))
			g.Expect(result.Err).To(MatchError(ContainSubstring(want)))
			g.Expect(result.Unwanted).To(Succeed())
			g.Expect(new(steering.State).Obey(result.Orders, 0).Paused).To(BeTrue())
		})
	}
}

func TestAStatusWriteIsNoEditOfTheSchedule(t *testing.T) {
	edited := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	rules := Rules[object]{
		ScheduleFor: func(object) (slots.Schedule, error) { return slots.Interval{Period: time.Hour}, nil },
		LastRun:     func(object) time.Time { return time.Time{} },
		Units:       unitcheck.New(logr.Discard()),
	}
	result := rules.Evaluate(with(metav1.ObjectMeta{ManagedFields: []metav1.ManagedFieldsEntry{
		{Time: new(metav1.NewTime(edited))},
		{Time: new(metav1.NewTime(edited.Add(time.Hour))), Subresource: "status"},
	}}))
	NewWithT(t).Expect(result.Record.Edited).To(Equal(edited))
}
