package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tenure-operator/tenure/internal/checkpoint"
	"github.com/tenure-operator/tenure/internal/controls"
	"github.com/tenure-operator/tenure/internal/inquiry"
)

// explainReport is the result of explain.
type explainReport struct {
	objectName
	Timers []explanation `json:"timers"`

	now time.Time
}

// explanation is what is known of one timer's work for the object.
type explanation struct {
	timerName
	// Replica is empty if none has answered. The rest is then from the stored state.
	Replica string `json:"replica"`
	inquiry.Task
	// Pause is in force, whether or not it is the reason.
	Pause *controls.PauseEntry `json:"pause,omitempty"`
	// Request is the timer's record of the last request for a run.
	Request *controls.Record `json:"request,omitempty"`
	// Checkpoint is the time up to which the object was owed nothing but NextRun.
	Checkpoint time.Time `json:"checkpoint,omitzero"`
}

// timerName names a timer in a report.
type timerName struct {
	Name     string          `json:"name"`
	Type     checkpoint.Type `json:"type"`
	Controls bool            `json:"controls"`
	// Namespace is that of its Lease.
	Namespace string `json:"namespace"`
	Lease     string `json:"lease"`
}

func (t *knownTimer) name() timerName {
	return timerName{Name: t.Name, Type: t.Type, Controls: t.Controls, Namespace: t.lease.Namespace, Lease: t.lease.Name}
}

func bindAnswerTimeout(command *cobra.Command, timeout *time.Duration) {
	command.Flags().DurationVar(timeout, "answer-timeout", answerTimeout, "How long to wait for a replica that does not answer")
}

var errAnswerTimeout = fmt.Errorf("set --answer-timeout above zero and to at most %v, such as 10s", inquiry.Lifetime)

func (p *plugin) explainCommand() *cobra.Command {
	var t target
	var timeout time.Duration
	command := &cobra.Command{
		Use:     "explain TYPE/NAME [--timer NAME]",
		Short:   "Say when an object's timers ran, when they run next, and what they wait for",
		Long:    explainHelp,
		Example: "  kubectl tenure explain rotation/example -n team-a",
		RunE: func(command *cobra.Command, args []string) error {
			if len(args) == 0 || len(args) == 1 && !strings.Contains(args[0], "/") {
				return errors.New("give one object as TYPE/NAME, such as rotation/example")
			}
			switch err := t.parse(command, args); {
			case err != nil:
				return err
			case len(t.names) > 1:
				return fmt.Errorf("give one object, and not %d", len(t.names))
			case timeout <= 0 || timeout > inquiry.Lifetime:
				return errAnswerTimeout
			}
			t.readOnly = true
			set, objects, err := p.findObjects(command.Context(), &t)
			if err != nil {
				return err
			}
			report, err := set.explainObject(command.Context(), objects[0], timeout)
			if len(report.Timers) == 0 || command.Context().Err() != nil {
				return cmp.Or(command.Context().Err(), err)
			}
			return cmp.Or(p.print(report), err)
		},
	}
	t.bindTimerFlags(command)
	bindAnswerTimeout(command, &timeout)
	return command
}

// explainObject may return what is stored together with an error.
func (s *objectSet) explainObject(ctx context.Context, obj *objectMeta, timeout time.Duration) (explainReport, error) {
	report := explainReport{objectName: s.nameOf(obj)}
	d, err := s.findTimers(ctx)
	if err != nil {
		return report, err
	}
	if len(d.timers) == 0 {
		return report, failure{d.noTimer(s, strings.Join(s.timers, ",")), exitNotFound, whyNoLease + " See `kubectl tenure timers`."}
	}
	err = d.ask(ctx, inquiry.Question{Kind: s.kind(), Namespace: obj.Namespace, Name: obj.Name, UID: obj.UID}, timeout)
	report.now = time.Now()
	for _, t := range d.timers {
		report.Timers = append(report.Timers, t.explanations(obj, report.now)...)
	}
	return report, err
}

// explanations has one for each replica that has answered, which is several only if they have no election.
func (t *knownTimer) explanations(obj *objectMeta, now time.Time) (all []explanation) {
	e := explanation{timerName: t.name()}
	pauses, _ := controls.ReadPauses(obj.Annotations) // a malformed value pauses
	if pause, ok := pauses.Of(t.Name); ok && t.Controls && !pause.IsOver(now) {
		e.Pause = &pause
	}
	if record, ok := controls.LastRecord(obj.Annotations, t.Name); ok {
		e.Request = &record
	}
	for _, answer := range t.answers {
		if answer.Task != nil {
			e.Replica, e.Task = answer.Replica, *answer.Task
			all = append(all, e)
		}
	}
	if len(all) > 0 {
		return all
	}

	e.Reason, e.Message = t.whySilent()
	through, stored := checkpoint.Lookup(t.lease, types.NamespacedName{Namespace: obj.Namespace, Name: obj.Name}, obj.UID)
	e.Checkpoint = timestamp(through.Time())
	e.NextRun = timestamp(cmp.Or(stored.RetryAt, stored.Due, stored.NextRun).Time())
	e.Failures = int(stored.Failures)
	if e.Failures > 0 {
		e.LastRun = &inquiry.Run{Result: inquiry.Failed}
	}
	return []explanation{e}
}

func (r explainReport) describe(to *page) {
	for i, e := range r.Timers {
		if i > 0 {
			to.line("")
		}
		to.line("%s: %s %s of the operator in %s", r.short, abridge(string(e.Type), maxName), abridge(e.Name, maxName), e.Namespace)
		rows := [][]string{
			{"Replica:", cmp.Or(e.Replica, "<none>")},
			{"Last run:", e.describeLastRun(r.now)},
			{"Error:", e.Error},
			{"Next run:", e.describeNextRun(r.now)},
			{"State:", string(e.Reason) + ". " + e.Message},
			{"Warning:", e.Warning},
		}
		if e.Pause != nil && e.Reason != inquiry.Paused {
			rows = append(rows, []string{"Pause:", e.Pause.Sentence()})
		}
		if e.Request != nil {
			rows = append(rows, []string{"Last request:", fmt.Sprintf("%s at %s", e.Request.Result, when(e.Request.Time, r.now))})
		}
		if !e.Checkpoint.IsZero() {
			rows = append(rows, []string{"Checkpoint:", when(e.Checkpoint, r.now)})
		}
		rows = slices.DeleteFunc(rows, func(row []string) bool { return row[1] == "" })
		for _, row := range rows {
			row[1] = abridge(row[1], maxSentence)
		}
		to.table("  ", rows)
	}
}

func (e explanation) describeLastRun(now time.Time) string {
	switch run := e.LastRun; {
	case run == nil && e.Since.IsZero():
		return "unknown"
	case run == nil:
		return "none since this replica began to serve it, at " + when(e.Since, now)
	case run.Time.IsZero():
		return fmt.Sprintf("%s; %s in a row", run.Result, count(e.Failures, "failure"))
	case run.Result == inquiry.Recorded:
		return when(run.Time, now) + ", as the object records"
	case run.Result == inquiry.Skipped:
		return fmt.Sprintf("%s at %s, because its slot was more than MaxLateness ago", run.Result, when(run.Time, now))
	case e.Failures > 1:
		return fmt.Sprintf("%s at %s; %d failures in a row", run.Result, when(run.Time, now), e.Failures)
	default:
		return fmt.Sprintf("%s at %s", run.Result, when(run.Time, now))
	}
}

func (e explanation) describeNextRun(now time.Time) string {
	switch {
	case e.NextRun.IsZero() && e.Replica == "":
		return "unknown"
	case e.NextRun.IsZero():
		return "none is planned"
	case e.NextRun.After(now):
		return when(e.NextRun, now)
	default:
		return "due since " + when(e.NextRun, now)
	}
}

// when gives a time, and how far that is from now.
func when(t, now time.Time) string {
	if t.After(now) {
		return fmt.Sprintf("%s (in %s)", timestamp(t).Format(time.RFC3339), age(now, t))
	}
	return fmt.Sprintf("%s (%s ago)", timestamp(t).Format(time.RFC3339), age(t, now))
}
