package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tenure-operator/tenure/internal/backoff"
	"github.com/tenure-operator/tenure/internal/controls"
)

const (
	// minRunPoll is the least time between two looks at the objects.
	minRunPoll = 250 * time.Millisecond
	// otherTimersWait is how long after an object's first answer its other timers may still give theirs.
	otherTimersWait = time.Second
	// maxExplained is for how many objects the operator is asked why it has not answered.
	maxExplained = 5
)

// runReport is the result of run.
type runReport struct {
	Request string     `json:"request"`
	Items   []*runItem `json:"items"`
}

type runItem struct {
	objectName
	Result runResult     `json:"result"`
	Timers []timerAnswer `json:"timers,omitempty"`
	// Unanswered has the timers of --timer that have not answered.
	Unanswered []string `json:"unanswered,omitempty"`
	// Why says why there is no answer, for the first few objects.
	Why []string `json:"why,omitempty"`

	obj *objectMeta
	// firstAnswer is when a timer's answer was first seen.
	firstAnswer time.Time
	// done is true once Result cannot change.
	done bool
}

type timerAnswer struct {
	Name    string          `json:"name"`
	Result  controls.Result `json:"result"`
	Message string          `json:"message,omitempty"`
}

type runResult string

const (
	runRequested   runResult = "Requested"
	runSucceeded   runResult = "Succeeded"
	runFailed      runResult = "Failed"
	runUnanswered  runResult = "Unanswered"
	runUnfinished  runResult = "Unfinished"
	runReplaced    runResult = "Replaced"
	runDeleted     runResult = "Deleted"
	runTerminating runResult = "Terminating"
)

var runRemarks = map[runResult]string{
	runRequested:   "a run is requested",
	runUnanswered:  "no answer",
	runReplaced:    "someone replaced or removed the request",
	runDeleted:     "deleted before there was a result",
	runTerminating: "it is being deleted, so its timers start no run",
}

func (r runReport) describe(to *page) {
	for _, item := range r.Items {
		for _, answer := range item.Timers {
			switch {
			case answer.Result == controls.Enqueued:
				to.line("%s: %s %s; the source does not see the reconcile's result", item.short, answer.Name, answer.Result)
			case answer.Message == "":
				to.line("%s: %s %s", item.short, answer.Name, abridge(string(answer.Result), maxName))
			default:
				to.line("%s: %s %s: %s", item.short, answer.Name, abridge(string(answer.Result), maxName), abridge(answer.Message, maxSentence))
			}
		}
		if len(item.Timers) > 0 && len(item.Unanswered) > 0 {
			to.line("%s: no answer from %s", item.short, listSome(item.Unanswered, true))
		} else if remark, ok := runRemarks[item.Result]; ok {
			to.line("%s: %s", item.short, remark)
		}
		for _, why := range item.Why {
			to.line("  %s", abridge(why, maxNote))
		}
	}
}

type runOptions struct {
	target
	wait                   bool
	timeout, answerTimeout time.Duration
}

func (p *plugin) runCommand() *cobra.Command {
	var opts runOptions
	command := &cobra.Command{
		Use:     "run " + targetUsage + " [--wait]",
		Short:   "Ask an object's timers for one run now",
		Long:    runHelp,
		Example: "  kubectl tenure run rotation/example --wait\n  kubectl tenure run rotations -l team=a --timer rotation",
		RunE: func(command *cobra.Command, args []string) error {
			if opts.timeout <= 0 || opts.answerTimeout <= 0 {
				return errors.New("set --timeout and --answer-timeout above zero, such as 2m")
			}
			if flags := command.Flags(); !opts.wait && (flags.Changed("timeout") || flags.Changed("answer-timeout")) {
				return errors.New("--timeout and --answer-timeout apply only to --wait; add that, or leave them out")
			}
			if err := opts.parse(command, args); err != nil {
				return err
			}
			return p.run(command.Context(), &opts)
		},
	}
	opts.bindFlags(command)
	opts.bindForce(command)
	command.Flags().BoolVar(&opts.wait, "wait", false, "Wait for the run, and exit with its result")
	command.Flags().DurationVar(&opts.timeout, "timeout", 10*time.Minute, "With --wait, how long to wait for the result")
	command.Flags().DurationVar(&opts.answerTimeout, "answer-timeout", 30*time.Second, "With --wait, how long to wait for an operator to accept the request")
	return command
}

func (p *plugin) run(ctx context.Context, opts *runOptions) error {
	set, objects, err := p.findObjects(ctx, &opts.target)
	if err == nil {
		err = p.checkObeyed(ctx, set, false)
	}
	if err != nil {
		return err
	}
	text := time.Now().UTC().Format(time.RFC3339) + " " + rand.Text()[:8]
	report := runReport{Request: controls.Request{Timers: opts.timers, Text: text}.String()}
	report.Items, err = changeEach(set, objects, func(obj *objectMeta) (*runItem, error) {
		if obj.DeletionTimestamp != nil {
			return &runItem{objectName: set.nameOf(obj), Result: runTerminating, obj: obj, done: true}, nil
		}
		stored, err := set.annotate(ctx, obj, map[string]string{controls.RunNowKey: report.Request}, false)
		return &runItem{objectName: set.nameOf(obj), Result: runRequested, obj: stored}, err
	})
	if err == nil && opts.wait {
		p.note("Waiting for %s.", count(len(report.Items), "object"))
		err = report.await(ctx, set, opts)
		if err == nil {
			report.explainSilence(ctx, set)
		}
	}
	// Without --wait, an object that was chosen by its labels may be on its way out.
	if err == nil && (opts.wait || len(opts.names) > 0) {
		err = report.worstError()
	}
	return cmp.Or(p.print(report), err)
}

// explainSilence asks about the objects that have had no answer. Without the rights for that it adds nothing.
func (r runReport) explainSilence(ctx context.Context, set *objectSet) {
	silent := slices.DeleteFunc(slices.Clone(r.Items), func(item *runItem) bool { return item.Result != runUnanswered })
	var asking sync.WaitGroup
	for _, item := range silent[:min(len(silent), maxExplained)] {
		asking.Go(func() {
			report, err := set.explainObject(ctx, item.obj, answerTimeout)
			if cause, ok := errors.AsType[failure](err); ok && cause.code == exitNotFound {
				item.Why = []string{cause.Error() + ". " + whyNoLease}
			}
			for _, e := range report.Timers {
				answered := slices.ContainsFunc(item.Timers, func(answer timerAnswer) bool { return answer.Name == e.Name })
				if !answered {
					item.Why = append(item.Why, e.Name+": "+whyUnanswered(e))
				}
			}
		})
	}
	asking.Wait()
}

func whyUnanswered(e explanation) string {
	switch {
	case !e.Controls:
		return "The operator has not given it the option Controls."
	case e.Error != "":
		return e.Message + " Its last error: " + e.Error
	default:
		return e.Message
	}
}

// await looks at the objects until each has a result or the time is up. It goes on through an outage of the server.
func (r runReport) await(ctx context.Context, set *objectSet, opts *runOptions) error {
	limited, cancel := context.WithTimeout(ctx, opts.timeout)
	defer cancel()
	var outage error
	for lastAnswer, answers := time.Now(), 0; ; {
		began := time.Now()
		if err := r.refresh(limited, set); limited.Err() == nil {
			outage = err
		}
		if apierrors.IsForbidden(outage) || apierrors.IsUnauthorized(outage) {
			break
		}

		// Each new answer restarts the answer timeout, since an operator may be working through a backlog.
		seen, unfinished, unanswered := 0, false, false
		for _, item := range r.Items {
			seen += len(item.Timers)
			unanswered = unanswered || item.Result == runUnanswered
			unfinished = unfinished || !item.done && item.Result != runUnanswered
		}
		if seen > answers || outage != nil {
			lastAnswer, answers = time.Now(), seen
		}
		keepWaiting := unfinished || unanswered && time.Since(lastAnswer) < opts.answerTimeout
		if !keepWaiting || !backoff.Sleep(limited, max(minRunPoll, time.Since(began))) {
			break
		}
	}
	return cmp.Or(ctx.Err(), set.explain(outage))
}

func (r runReport) refresh(ctx context.Context, set *objectSet) error {
	objects, err := set.list(ctx)
	if err != nil {
		return err
	}
	listed := map[types.UID]*objectMeta{}
	for _, obj := range objects {
		listed[obj.UID] = obj
	}
	for _, item := range r.Items {
		if item.done {
			continue
		}
		obj, ok := listed[item.obj.UID]
		if !ok {
			obj, err = set.reread(ctx, item.obj)
		}
		switch {
		case ok || err == nil && obj.UID == item.obj.UID:
			item.judge(obj.Annotations, r.Request, set.timers, time.Now())
			if obj.DeletionTimestamp != nil && (item.Result == runUnanswered || item.Result == runUnfinished) {
				item.Result, item.done = runTerminating, true
			}
		case err == nil || apierrors.IsNotFound(err):
			item.Result, item.done = runDeleted, true
		default:
			return err
		}
	}
	return nil
}

// judge works out the result from the object's annotations. timers is empty for all.
func (item *runItem) judge(annotations map[string]string, request string, timers []string, now time.Time) {
	answers := controls.Answers(annotations, request)
	for _, known := range item.Timers { // a later request may have overwritten a result
		if _, ok := answers[known.Name]; !ok && known.Result != controls.Accepted {
			answers[known.Name] = controls.Record{Result: known.Result, Message: known.Message}
		}
	}
	item.Timers, item.Unanswered = nil, slices.DeleteFunc(slices.Clone(timers), func(name string) bool { return answers[name].Result != "" })
	has := map[controls.Result]bool{}
	for _, name := range slices.Sorted(maps.Keys(answers)) {
		item.Timers = append(item.Timers, timerAnswer{Name: name, Result: answers[name].Result, Message: answers[name].Message})
		has[answers[name].Result] = true
	}
	if len(answers) > 0 && item.firstAnswer.IsZero() {
		item.firstAnswer = now
	}

	switch missing := len(answers) < max(len(timers), 1); {
	case has[controls.Accepted]:
		item.Result = runUnfinished
	case missing && annotations[controls.RunNowKey] != request, has[controls.Withdrawn] && !has[controls.Failed]:
		item.Result, item.done = runReplaced, true
	case missing:
		item.Result = runUnanswered
	default:
		item.Result = runSucceeded
		if has[controls.Failed] {
			item.Result = runFailed
		}
		item.done = len(timers) > 0 || now.Sub(item.firstAnswer) >= otherTimersWait
	}
}

// worstError returns the error for the worst result. A timer that failed counts even if another did not answer.
func (r runReport) worstError() error {
	counts := map[runResult]int{}
	for _, item := range r.Items {
		if slices.ContainsFunc(item.Timers, func(answer timerAnswer) bool { return answer.Result == controls.Failed }) {
			counts[runFailed]++
		} else {
			counts[item.Result]++
		}
	}
	switch rest := len(r.Items) - counts[runSucceeded] - counts[runRequested]; {
	case counts[runFailed] > 0:
		return failure{fmt.Errorf("the run failed for %s", count(counts[runFailed], "object")), exitRunFailed, ""}
	case counts[runUnanswered] > 0:
		return failure{fmt.Errorf("no operator answered for %s", count(counts[runUnanswered], "object")), exitUnanswered,
			"`kubectl tenure explain TYPE/NAME` says why. The request stays; to withdraw it, remove the annotation " + controls.RunNowKey + "."}
	case rest > 0 && rest == counts[runTerminating]+counts[runDeleted]:
		return failure{fmt.Errorf("there is no result for %s, because a deletion ends an object's runs", count(rest, "object")), exitNoResult,
			"If the deletion does not finish, `kubectl tenure explain TYPE/NAME` says whether a timer holds it up."}
	case rest > 0:
		return failure{fmt.Errorf("there is no result for %s", count(rest, "object")), exitNoResult,
			"A run that was accepted goes on. Its result will be in the annotation " + controls.RecordKey("TIMER") + "."}
	default:
		return nil
	}
}
