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
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/tenure-operator/tenure/internal/backoff"
	"github.com/tenure-operator/tenure/internal/channels"
	"github.com/tenure-operator/tenure/internal/stop"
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

var (
	errRejected = errors.New("the API server rejects it; give it a mutable ConfigMap with no other data")
	errNotHeld  = errors.New("this replica no longer holds the Lease")
)

// Writer returns the leader's Runnable, which keeps the record equal to the namespaces that are watched.
func (r *Record) Writer() manager.Runnable {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.hasWriter = true
	r.publishLocked()
	return &writer{r}
}

type writer struct{ *Record }

func (*writer) NeedLeaderElection() bool { return true }
func (*writer) Restartable() bool        { return true }
func (w *writer) Sharded() bool          { return w.config.FollowShards }
func (*writer) String() string           { return "nsselector record writer" }

func (w *writer) Start(ctx context.Context) error {
	set := w.config.Set
	if !channels.WaitFor(ctx, set.Known(), nil) {
		return nil
	}
	work, cancel := stop.WithGrace(ctx, lastWriteGrace)
	defer cancel(nil)

	// What this replica found drained or could not see as a standby, the last leader may have gone on serving.
	set.Inherit()
	defer w.report(nil)

	for failures := 0; ; {
		var gained <-chan struct{}
		if shards, ok := term.ShardsFrom(ctx); ok {
			gained = shards.Gained()
		}
		last := ctx.Err() != nil
		err := w.write(work)
		if last || work.Err() != nil {
			return nil
		}
		if !apierrors.IsConflict(err) && !apierrors.IsAlreadyExists(err) && !errors.Is(err, errNotHeld) {
			w.report(err)
		}
		if err != nil {
			failures++
			backoff.Sleep(ctx, listwatch.RetryDelay.Jittered(failures))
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

func (w *writer) report(err error) {
	if errors.Is(err, errRejected) {
		w.rejection.Store(new(w.describe(err)))
	} else {
		w.rejection.Store(nil)
	}
	w.setError(&w.writeErr, err)
}

// toRecord leaves out of what was weighed each entry that this replica may not remove. A shard is in
// its share a little before the term begins, when it may not have seen the newest Namespaces.
func (w *writer) toRecord(ctx context.Context) (want, weighed membership.Entries) {
	shards, sharded := term.ShardsFrom(ctx)
	if !sharded {
		return w.config.Set.ToRecord()
	}
	owned := make([]bool, shards.Layout().Count)
	for number := range owned {
		t := shards.Sequence(number).Current()
		owned[number] = t.Held() && t.Open().Err() == nil
	}
	want, weighed = w.config.Set.ToRecord()
	weighed = maps.Clone(weighed)
	maps.DeleteFunc(weighed, func(name string, _ types.UID) bool {
		_, wanted := want[name]
		return !wanted && !owned[shards.Layout().Of(types.NamespacedName{Namespace: name})]
	})
	return want, weighed
}

func (w *writer) write(ctx context.Context) error {
	want, weighed := w.toRecord(ctx)
	if maps.Equal(want, weighed) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, listwatch.RequestTimeout)
	defer cancel()
	live, name := w.config.Client, w.config.Name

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
		_, seen := weighed[name]
		if _, wanted := want[name]; !seen && !wanted {
			want[name] = uid // The watch has yet to bring it, or it is another replica's.
		}
	}
	fits := trimToFit(want, have)
	if maps.Equal(want, have) {
		if !fits && w.config.FollowShards {
			return errFull // No replica has all the namespaces, so the membership cannot count them.
		}
		return nil
	}

	if stored.Data == nil {
		stored.Data = map[string]string{}
	}
	if stored.Data[dataKey], err = encode(want); err != nil {
		return err
	}
	switch {
	case !stop.Held(ctx)():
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
