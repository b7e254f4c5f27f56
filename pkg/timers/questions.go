package timers

import (
	"context"
	"errors"

	"github.com/tenure-operator/tenure/internal/backoff"
	"github.com/tenure-operator/tenure/internal/checkpoint"
	"github.com/tenure-operator/tenure/internal/home"
	"github.com/tenure-operator/tenure/internal/inquiry"
)

// This file makes a timer known to the kubectl plugin, and takes its questions.

func (e *engine[T]) describe(ctx context.Context) checkpoint.Owner {
	owner := checkpoint.Owner{Name: e.opts.Name, Kind: e.gvk.GroupKind().String(), Type: checkpoint.Timer, Controls: e.opts.Controls}
	switch {
	case e.daemon != nil:
		owner.Type = checkpoint.Daemon
	case e.fn == nil:
		owner.Type = checkpoint.Source
	}
	owner.Election, _ = home.OfElection(ctx, e.mgr)
	return owner
}

// answerQuestions returns when ctx ends. Until the timer has a Lease nobody can ask, so it opens no watch.
func (v *supervisor[T]) answerQuestions(ctx context.Context) {
	k := v.keeper
	switch {
	case v.daemon != nil:
		k = newKeeper(v.engine) // it has no checkpoint, and the Lease only names it
	case k == nil:
		return
	default:
		// Whoever makes the Lease sets the time of the first checkpoint, so the term must come first.
		select {
		case <-k.loaded:
		case <-ctx.Done():
			return
		}
	}
	if !k.announce(v.life) {
		return
	}
	lease, replica := k.store.Name, home.Replica(v.life, v.mgr)
	v.siblings.responders.Serve(ctx, k.leases, k.namespace, v.mgr.GetLogger(), func(ctx context.Context, q inquiry.Question) (inquiry.Answer, bool) {
		answer := inquiry.Answer{Lease: lease, Replica: replica}
		switch q.Kind {
		case "":
			answer.Counts = v.count()
		case v.gvk.GroupKind().String():
			answer.Task = v.schedulerOf(q.Key()).explain(ctx, q)
		}
		return answer, answer.Counts != nil || answer.Task != nil
	})
}

// announce returns true once the Lease describes the timer.
func (k *keeper[T]) announce(ctx context.Context) bool {
	for failures := 0; k.takeTurn(ctx); failures++ {
		err := k.problem // a request that has just failed is not repeated at once
		if err == nil || failures > 0 {
			err = k.writeDescription(ctx)
		}
		k.endTurn()
		if err == nil || errors.Is(err, home.ErrNone) {
			return err == nil
		}

		pause := backoff.Slow.Jittered(failures + 1)
		if isLasting(err) {
			pause = backoff.Slow.Max
		}
		if failures == 0 && isLasting(err) && k.engine.daemon != nil { // a timer has said so of its checkpoint
			k.engine.log.Info("Cannot keep a Lease, so `kubectl tenure` does not know of this daemon", "reason", err.Error())
		}
		if !backoff.Sleep(ctx, pause) {
			break
		}
	}
	return false
}

// writeDescription needs the turn.
func (k *keeper[T]) writeDescription(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, saveTimeout)
	defer cancel()
	if err := k.open(ctx); err != nil {
		return err
	}
	return k.store.Describe(ctx)
}

// count returns nil if this replica serves no shard.
func (v *supervisor[T]) count() *inquiry.Counts {
	total, informerSynced := inquiry.Counts{AllShards: v.division.Len()}, v.follower.HasSynced()
	for _, s := range v.activeSchedulers() {
		status := Status{State: StateInactive}
		s.addTo(&status, informerSynced && s.hasSynced())
		if status.State == StateActive {
			total.Tasks += status.Tasks
			total.Failing += status.Failing
			total.Paused += status.Paused
			total.Shards++
		}
	}
	if total.Shards == 0 {
		return nil
	}
	return &total
}
