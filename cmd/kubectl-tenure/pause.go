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
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"

	"github.com/tenure-operator/tenure/internal/controls"
)

// onlyTicks is true of every pause, and the plugin cannot tell whether the operator has a source.
const onlyTicks = "Reconcilers go on, and lose only their ticks, unless the operator wraps them in TickSource.Reconciler."

// pauseReport is the result of pause and of unpause.
type pauseReport struct {
	Items []pauseItem `json:"items"`
}

type pauseItem struct {
	objectName
	// Paused is the annotation's new value.
	Paused string `json:"paused"`
	// Details is absent if no pause has an end or a reason.
	Details controls.Pauses `json:"details,omitempty"`
	Changed bool            `json:"changed"`
}

func (r pauseReport) describe(to *page) {
	for _, item := range r.Items {
		state := "is paused for " + abridge(item.Paused, maxSentence)
		switch {
		case len(item.Details) == 1 && item.Details[0].Timer == "":
			state = "is paused" + item.Details[0].Details()
		case len(item.Details) > 0:
			var parts []string
			for _, entry := range item.Details {
				parts = append(parts, "for "+cmp.Or(entry.Timer, "all timers")+entry.Details())
			}
			state = "is paused " + abridge(strings.Join(parts, ", and "), maxSentence)
		case item.Paused == "":
			state = "is not paused"
		case item.Paused == controls.Pause{All: true}.String():
			state = "is paused"
		}
		if !item.Changed {
			state += " (unchanged)"
		}
		to.line("%s %s", item.short, state)
	}
}

// pauseEdit returns the pauses that follow from those in force.
type pauseEdit func(present controls.Pauses) (controls.Pauses, error)

// addToPause replaces the pause of each timer, or that of all if timers is empty, and leaves the others.
func addToPause(present controls.Pauses, timers []string, details controls.PauseEntry) controls.Pauses {
	if len(timers) == 0 {
		timers = []string{""}
	}
	for _, timer := range timers {
		details.Timer = timer
		if i := slices.IndexFunc(present, func(entry controls.PauseEntry) bool { return strings.EqualFold(entry.Timer, timer) }); i >= 0 {
			present[i] = details
		} else {
			present = append(present, details)
		}
	}
	if all, ok := present.Of(""); ok && all.Until.IsZero() {
		return controls.Pauses{all} // it outlasts the others
	}
	return present
}

func removeFromPause(present controls.Pauses, timers []string) (controls.Pauses, error) {
	switch {
	case len(timers) == 0:
		return nil, nil
	case present.Pause().All:
		return present, errors.New("all of its timers are paused, and only the operator knows the names of the others")
	}
	return slices.DeleteFunc(present, func(entry controls.PauseEntry) bool { return controls.Pause{Timers: timers}.Covers(entry.Timer) }), nil
}

func (p *plugin) pauseCommand() *cobra.Command {
	var t target
	var lasts time.Duration
	var details controls.PauseEntry
	command := &cobra.Command{
		Use:     "pause " + targetUsage + " [--for DURATION] [--reason TEXT]",
		Short:   "Keep an object's timers from starting runs",
		Long:    pauseHelp,
		Example: "  kubectl tenure pause rotation/example --for 2h --reason \"restoring a backup\"\n  kubectl tenure pause rotations -l team=a --timer rotation",
		RunE: func(command *cobra.Command, args []string) error {
			if command.Flags().Changed("for") && lasts <= 0 {
				return errors.New("set --for to how long the pause lasts, such as 2h, or leave it out for a pause with no end")
			}
			if err := cmp.Or(checkReason(details.Reason), t.parse(command, args)); err != nil {
				return err
			}
			ctx := command.Context()
			set, objects, err := p.findObjects(ctx, &t)
			if err == nil {
				err = p.checkObeyed(ctx, set, true)
			}
			if err != nil {
				return err
			}
			if lasts > 0 {
				details.Until = timestamp(time.Now().Add(lasts).Add(time.Second - 1))
			}
			count, err := p.editPauses(ctx, set, objects, func(present controls.Pauses) (controls.Pauses, error) {
				return addToPause(present, t.timers, details), nil
			})
			if count > 0 {
				p.note(onlyTicks)
			}
			return err
		},
	}
	t.bindFlags(command)
	t.bindForce(command)
	command.Flags().DurationVar(&lasts, "for", 0, "End the pause by itself after this long, such as 2h")
	command.Flags().StringVar(&details.Reason, "reason", "", "One line that `kubectl tenure explain` shows")
	return command
}

func (p *plugin) unpauseCommand() *cobra.Command {
	var t target
	command := &cobra.Command{
		Use:     "unpause " + targetUsage,
		Short:   "End the pause of an object's timers",
		Long:    unpauseHelp,
		Example: "  kubectl tenure unpause rotation/example",
		RunE: func(command *cobra.Command, args []string) error {
			if err := t.parse(command, args); err != nil {
				return err
			}
			set, objects, err := p.findObjects(command.Context(), &t)
			if err != nil {
				return err
			}
			_, err = p.editPauses(command.Context(), set, objects, func(present controls.Pauses) (controls.Pauses, error) {
				return removeFromPause(present, t.timers)
			})
			return err
		},
	}
	t.bindFlags(command)
	return command
}

// editPauses prints the result, and returns for how many objects there is one.
func (p *plugin) editPauses(ctx context.Context, set *objectSet, objects []*objectMeta, edit pauseEdit) (int, error) {
	items, err := changeEach(set, objects, func(obj *objectMeta) (pauseItem, error) { return set.editPause(ctx, obj, edit) })
	return len(items), cmp.Or(p.print(pauseReport{Items: items}), err)
}

func (s *objectSet) editPause(ctx context.Context, obj *objectMeta, edit pauseEdit) (item pauseItem, err error) {
	item.objectName = s.nameOf(obj)
	attempts := 0
	err = retry.RetryOnConflict(retry.DefaultRetry, func() (err error) {
		attempts++
		if attempts > 1 {
			obj, err = s.reread(ctx, obj)
			if err != nil {
				return err
			}
		}
		pauses, err := controls.ReadPauses(obj.Annotations)
		if err == nil || len(s.timers) == 0 {
			pauses, err = edit(slices.DeleteFunc(pauses, func(entry controls.PauseEntry) bool { return entry.IsOver(time.Now()) }))
		}
		if err != nil {
			return advise(fmt.Errorf("%s: %w", item.short, err), "Unpause it without --timer, and then pause the timers that you want paused.")
		}

		item.Paused, item.Details, item.Changed = pauses.Pause().String(), nil, false
		if slices.ContainsFunc(pauses, controls.PauseEntry.HasDetails) {
			item.Details = pauses
		}
		wanted := pauses.Annotations()
		for key, value := range wanted {
			present, exists := obj.Annotations[key]
			item.Changed = item.Changed || present != value || exists && value == ""
		}
		if item.Changed {
			// Only a change that keeps some of what is there depends on it. A pause with an end keeps the others.
			keepsOthers := len(s.timers) > 0 || slices.ContainsFunc(pauses, func(entry controls.PauseEntry) bool { return !entry.Until.IsZero() })
			stored, err := s.annotate(ctx, obj, wanted, keepsOthers)
			if err != nil {
				return err
			}
			obj = stored
		}
		if isKubectlsPause(obj) {
			return s.shareAnnotations(ctx, obj, wanted)
		}
		return nil
	})
	return item, err
}

// isKubectlsPause reports whether the pause belongs to a field manager that Flux takes over and then clears.
func isKubectlsPause(obj *objectMeta) bool {
	return slices.ContainsFunc(obj.ManagedFields, func(entry metav1.ManagedFieldsEntry) bool {
		return strings.HasPrefix(entry.Manager, "kubectl") && entry.FieldsV1 != nil && strings.Contains(entry.FieldsV1.GetRawString(), `"f:`+controls.PausedKey+`"`)
	})
}
