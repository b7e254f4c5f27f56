package drain

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/tenure-operator/tenure/internal/backoff"
	"github.com/tenure-operator/tenure/internal/channels"
	"github.com/tenure-operator/tenure/internal/nsrecord"
	"github.com/tenure-operator/tenure/internal/term"
	"github.com/tenure-operator/tenure/pkg/nsselector/internal/listwatch"
	"github.com/tenure-operator/tenure/pkg/nsselector/internal/membership"
)

const (
	// writePause gathers a burst of namespaces into few writes.
	writePause = 200 * time.Millisecond
	// lastWriteGrace is for the last write of a term, which a hand-over waits for.
	lastWriteGrace = 2 * time.Second
)

var errRejected = errors.New("the API server rejects it; give it a mutable ConfigMap with no other data")

// keepWritten keeps the record equal to the namespaces that are watched, until ctx ends.
func (r *record) keepWritten(ctx context.Context) error {
	set := r.Set
	if !channels.WaitFor(ctx, set.Known(), nil) || !set.HasRecord() && !channels.WaitFor(ctx, r.wasRead, nil) {
		return nil
	}
	work, cancel := term.WithGrace(ctx, lastWriteGrace)
	defer cancel(nil)

	// The previous leader may have gone on serving namespaces that this replica dropped as a standby.
	set.Inherit()
	defer r.report(nil)

	for failures := 0; ; {
		gained := nextGain(ctx)
		last := ctx.Err() != nil
		want, considered := r.toRecord(work)
		err := r.write(work, want, considered)
		if last || work.Err() != nil {
			return nil
		}
		delay := listwatch.RetryDelay
		if !apierrors.IsConflict(err) && !apierrors.IsAlreadyExists(err) && !errors.Is(err, errNotHeld) {
			r.report(err)
			if !set.HasRecord() {
				delay = backoff.Slow
			}
		}
		if err != nil {
			failures++
			backoff.Sleep(ctx, delay.Jittered(failures))
			continue
		}
		failures = 0
		backoff.Sleep(ctx, writePause)
		select {
		case <-set.Changed():
		case <-gained:
		case <-ctx.Done():
		}
	}
}

func (r *record) report(err error) {
	if errors.Is(err, errRejected) && r.Set.HasRecord() {
		r.rejection.Store(new(r.describe(err)))
	} else {
		r.rejection.Store(nil)
	}
	r.setError(&r.writeErr, err)
}

// toRecord is Set.ToRecord, except that only a shard's owner may remove its entries. A shard joins the
// share a little before its term begins, when this replica may not have seen the newest Namespaces.
func (r *record) toRecord(ctx context.Context) (want, considered membership.Entries) {
	shards, sharded := term.ShardsFrom(ctx)
	if !sharded {
		return r.Set.ToRecord()
	}
	owned := make([]bool, shards.Layout().Count)
	for number := range owned {
		t := shards.Sequence(number).Current()
		owned[number] = t.Held() && t.Open().Err() == nil
	}
	want, considered = r.Set.ToRecord()
	considered = maps.Clone(considered)
	maps.DeleteFunc(considered, func(name string, _ types.UID) bool {
		_, wanted := want[name]
		return !wanted && !owned[shards.Layout().Of(types.NamespacedName{Namespace: name})]
	})
	return want, considered
}

// write stores want. Of the other entries it removes only those that were considered.
func (r *record) write(ctx context.Context, want, considered membership.Entries) error {
	if _, isNews := r.Set.UpdateNotes(ptr.Deref(r.notes.Load(), nsrecord.Notes{})); !isNews && maps.Equal(want, considered) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, listwatch.RequestTimeout)
	defer cancel()
	live, name := r.Builtin, r.place()

	stored := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: name.Namespace, Name: name.Name}}
	err := live.Get(ctx, name, stored)
	missing := apierrors.IsNotFound(err)
	if err != nil && !missing {
		return err
	}
	have, err := decode(stored.Data[dataKey])
	if err != nil {
		return err // Writing over it would forget what it holds.
	}
	for name, uid := range have {
		_, seen := considered[name]
		if _, wanted := want[name]; !seen && !wanted {
			want[name] = uid // The watch has yet to bring it, or it is another replica's.
		}
	}
	fits := trimToFit(want, have)
	notes, isNews := r.Set.UpdateNotes(nsrecord.ReadNotes(stored.Data))
	if !isNews && maps.Equal(want, have) {
		if !fits && (r.Set.FollowShards || !r.Set.HasRecord()) {
			return errFull // The membership does not count these.
		}
		return nil
	}
	if err := fill(stored, want, notes); err != nil {
		return err
	}
	switch {
	case !term.Held(ctx)():
		return errNotHeld
	case missing:
		err = live.Create(ctx, stored)
	default:
		err = live.Update(ctx, stored)
	}
	if apierrors.IsInvalid(err) || apierrors.IsRequestEntityTooLargeError(err) {
		return fmt.Errorf("%w: %w", errRejected, err)
	}
	return err
}
