package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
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
	Paused  string `json:"paused"`
	Changed bool   `json:"changed"`
}

func (r pauseReport) describe(to *page) {
	for _, item := range r.Items {
		state := "is paused for " + abridge(item.Paused, maxSentence)
		switch item.Paused {
		case "":
			state = "is not paused"
		case controls.Pause{All: true}.String():
			state = "is paused"
		}
		if !item.Changed {
			state += " (unchanged)"
		}
		to.line("%s %s", item.short, state)
	}
}

// pauseEdit returns the pause that follows from the present one. timers is empty for all.
type pauseEdit func(present controls.Pause, timers []string) (controls.Pause, error)

func addToPause(present controls.Pause, timers []string) (controls.Pause, error) {
	if present.All || len(timers) == 0 {
		return controls.Pause{All: true}, nil
	}
	for _, timer := range timers {
		if !present.Covers(timer) {
			present.Timers = append(present.Timers, timer)
		}
	}
	return present, nil
}

func removeFromPause(present controls.Pause, timers []string) (controls.Pause, error) {
	switch {
	case len(timers) == 0:
		return controls.Pause{}, nil
	case present.All:
		return present, errors.New("all of its timers are paused, and only the operator knows the names of the others")
	}
	return controls.Pause{Timers: slices.DeleteFunc(present.Timers, func(timer string) bool { return controls.Pause{Timers: timers}.Covers(timer) })}, nil
}

func (p *plugin) pauseCommand() *cobra.Command {
	return p.withPauseEdit(addToPause, &cobra.Command{
		Use:   "pause " + targetUsage,
		Short: "Keep an object's timers from starting runs",
		Long: "Keep an object's timers from starting runs, until `kubectl tenure unpause`.\n\n" +
			"A run that is under way goes on. Only timers that the operator has given the option Controls obey.\n" + onlyTicks,
		Example: "  kubectl tenure pause rotation/example\n  kubectl tenure pause rotations -l team=a --timer rotation",
	})
}

func (p *plugin) unpauseCommand() *cobra.Command {
	return p.withPauseEdit(removeFromPause, &cobra.Command{
		Use:     "unpause " + targetUsage,
		Short:   "End the pause of an object's timers",
		Example: "  kubectl tenure unpause rotation/example",
	})
}

func (p *plugin) withPauseEdit(edit pauseEdit, command *cobra.Command) *cobra.Command {
	var t target
	t.bindFlags(command)
	command.RunE = func(command *cobra.Command, args []string) error {
		if err := t.parse(command, args); err != nil {
			return err
		}
		ctx := command.Context()
		set, objects, err := p.findObjects(ctx, &t)
		if err != nil {
			return err
		}
		items, err := changeEach(set, objects, func(obj *objectMeta) (pauseItem, error) { return set.editPause(ctx, obj, edit) })
		err = cmp.Or(p.print(pauseReport{Items: items}), err)
		if command.Name() == "pause" && len(items) > 0 {
			p.note(onlyTicks)
		}
		return err
	}
	return command
}

func (s *objectSet) editPause(ctx context.Context, obj *objectMeta, edit pauseEdit) (item pauseItem, err error) {
	item.objectName = s.nameOf(obj)
	// Only a change for some timers depends on the value that is there.
	partial, attempts := len(s.timers) > 0, 0
	err = retry.RetryOnConflict(retry.DefaultRetry, func() (err error) {
		attempts++
		if attempts > 1 {
			obj, err = s.reread(ctx, obj)
			if err != nil {
				return err
			}
		}
		value, exists := obj.Annotations[controls.PausedKey]
		pause, err := controls.ParsePause(value)
		if err == nil || !partial {
			pause, err = edit(pause, s.timers)
		}
		if err != nil {
			return advise(fmt.Errorf("%s: %w", item.short, err), "Unpause it without --timer, and then pause the timers that you want paused.")
		}
		item.Paused = pause.String()
		item.Changed = item.Paused != value || exists && value == ""
		if item.Changed {
			_, err = s.annotate(ctx, obj, controls.PausedKey, item.Paused, partial)
		}
		return err
	})
	return item, err
}
