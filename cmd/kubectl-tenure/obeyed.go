package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
)

var errNoControls = errors.New("the operator has not given the option Controls")

// checkObeyed fails if the timers' Leases show that nothing would obey an annotation. If they cannot be read it
// only warns, because whoever may patch an object must be able to steer it. So it does for a timer that has no
// Lease, unless that must be known.
func (p *plugin) checkObeyed(ctx context.Context, set *objectSet, mustBeKnown bool) error {
	const advice = "See `kubectl tenure timers`. To write the annotation all the same, add --force."
	if set.force {
		return nil
	}
	d, err := set.findTimers(ctx)
	if err == nil {
		err = d.whyNotObeyed(set)
		switch {
		case err == nil:
			return nil
		case d.partial != nil:
			err = d.partial
		case errors.Is(err, errNoControls):
			return failure{fmt.Errorf("nothing would obey: %w", err), exitNotFound, advice}
		case mustBeKnown:
			return failure{fmt.Errorf("nothing would obey: %w", err), exitNotFound, whyNoLease + " " + advice}
		}
	}
	if ctx.Err() == nil {
		p.note("Warning: cannot tell whether a timer will obey: %v", err)
	}
	return ctx.Err()
}

// whyNotObeyed returns nil if each timer of --timer has Controls or, with no --timer, if any has.
func (d *directory) whyNotObeyed(set *objectSet) error {
	names := set.timers
	if len(names) == 0 {
		names = []string{""}
	}
	for _, name := range names {
		meant := slices.DeleteFunc(slices.Clone(d.timers), func(t *knownTimer) bool { return name != "" && !t.isNamed(name) })
		if len(meant) == 0 {
			return d.noTimer(set, name)
		}
		if !slices.ContainsFunc(meant, func(t *knownTimer) bool { return t.Controls }) {
			var deaf []string
			for _, t := range meant {
				deaf = append(deaf, t.Name)
			}
			return fmt.Errorf("%w to %s", errNoControls, listSome(deaf, false))
		}
	}
	return nil
}
