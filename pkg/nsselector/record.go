package nsselector

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tenure-operator/tenure/internal/backoff"
	"github.com/tenure-operator/tenure/internal/stop"
	"github.com/tenure-operator/tenure/pkg/nsselector/internal/listwatch"
	"github.com/tenure-operator/tenure/pkg/nsselector/internal/requests"
)

const (
	// recordPause gathers a burst of namespaces into few writes.
	recordPause = 200 * time.Millisecond
	// recordGrace is for the last write of a term, which a hand-over waits for.
	recordGrace = 2 * time.Second
)

var (
	errNotSetUp       = errors.New("nothing writes it; call Selector.SetupWithManager before the manager starts")
	errRecordRejected = errors.New("the API server rejects it; give it a mutable ConfigMap with no other data")
	errNotHeld        = errors.New("this replica no longer holds the Lease")
)

// recordState is what this replica knows of the record. Selector.mu guards it.
type recordState struct {
	answered bool
	entries  recordEntries // nil until read
	// released are entries that this replica has seen drain, and that only await their removal.
	released sets.Set[string]
	wake     signal // of the writer

	rejected                      bool // writeErr will not go away by itself
	watchErr, formatErr, writeErr error
}

func newRecordState(opts Options) recordState {
	return recordState{answered: !opts.hasRecord(), released: sets.New[string](), wake: newSignal()}
}

// recalls reports whether the record says that this very namespace may have work left.
func (r *recordState) recalls(name string, uid types.UID) bool {
	recorded, ok := r.entries[name]
	return ok && !r.released.Has(name) && (recorded == uid || recorded == "" || uid == "")
}

func (r *recordState) release(name string) {
	if _, ok := r.entries[name]; ok {
		r.released.Insert(name)
	}
	r.wake.send()
}

// inherit takes on what other processes may have left in the namespaces that the record lists. It needs mu.
func (s *Selector) inherit() {
	clear(s.record.released)
	for name, m := range s.members {
		m.recalled = s.record.recalls(name, m.uid)
		for _, w := range m.watches {
			w.revealHeld()
		}
	}
}

// recordError needs mu.
func (s *Selector) recordError() error {
	err := cmp.Or(s.record.formatErr, s.record.watchErr, s.record.writeErr)
	if err == nil && s.opts.hasRecord() && !s.setUp {
		err = errNotSetUp
	}
	if err != nil {
		return fmt.Errorf("the record in ConfigMap %s: %w", s.opts.Record, err)
	}
	return nil
}

// setRecordError stores err in one of the record's fields, and logs the first of a series. It needs mu.
func (s *Selector) setRecordError(field *error, err error) {
	if err != nil {
		s.metrics.failed(operationRecord)
		if *field == nil {
			s.log.Error(err, "Cannot use the record of namespaces", "configMap", s.opts.Record.String())
		}
	}
	*field = err
	s.publishKnowledgeLocked()
}

// watchRecord runs on every replica. Reading once would not do: during a rollout the old leader
// goes on adding namespaces that the new selection may lack.
func (s *Selector) watchRecord() {
	s.api.watchers.New(listwatch.Config{
		Client: s.api.builtin, Example: &corev1.ConfigMap{}, Urgent: true,
		Namespace: s.opts.Record.Namespace, Scope: listwatch.Named(s.opts.Record.Name),
		Sink: listwatch.Single[*corev1.ConfigMap]{OnChange: s.readRecord, OnReport: func(err error) {
			err = capture(err)
			s.mu.Lock()
			defer s.mu.Unlock()
			if s.setRecordError(&s.record.watchErr, err); !s.record.answered {
				s.record.answered = true
				s.reviewAll()
			}
		}},
	}).Run(s.ctx)
}

func (s *Selector) readRecord(stored *corev1.ConfigMap) {
	var text string
	if stored != nil {
		text = stored.Data[recordKey]
	}
	entries, err := decodeRecord(text)

	s.mu.Lock()
	defer s.mu.Unlock()
	if s.setRecordError(&s.record.formatErr, err); err == nil {
		before := s.record.entries
		s.record.entries = entries
		maps.DeleteFunc(s.record.released, func(name string, _ sets.Empty) bool { _, listed := entries[name]; return !listed })
		if before != nil && isClosed(s.known) {
			for _, name := range before.differences(entries) {
				s.review(name)
			}
			s.record.wake.send()
			return
		}
		if before == nil {
			s.inherit()
		}
	}
	s.record.answered = true
	s.reviewAll()
}

// recordWriter keeps the record equal to the namespaces that the leader watches.
type recordWriter struct{ s *Selector }

func (*recordWriter) NeedLeaderElection() bool { return true }
func (*recordWriter) Restartable() bool        { return true }
func (*recordWriter) String() string           { return "nsselector record writer" }

func (r *recordWriter) Start(ctx context.Context) error {
	s := r.s
	if !waitFor(ctx, s.known, nil) {
		return nil
	}
	work, cancel := stop.WithGrace(ctx, recordGrace)
	defer cancel(nil)

	// What this replica found drained or could not see as a standby, the last leader may have gone on serving.
	s.mu.Lock()
	s.inherit()
	s.reviewAll()
	s.mu.Unlock()
	defer r.report(nil)

	for failures := 0; ; {
		last := ctx.Err() != nil
		err := r.write(work)
		if last || work.Err() != nil {
			return nil
		}
		if !apierrors.IsConflict(err) && !apierrors.IsAlreadyExists(err) && !errors.Is(err, errNotHeld) {
			r.report(err)
		}
		if err != nil {
			failures++
			backoff.Sleep(ctx, listwatch.RetryDelay.Jittered(failures))
			continue
		}
		failures = 0
		backoff.Sleep(ctx, recordPause)
		select {
		case <-s.record.wake:
		case <-ctx.Done():
		}
	}
}

func (r *recordWriter) report(err error) {
	rejected := errors.Is(err, errRecordRejected)
	err = capture(err)
	r.s.mu.Lock()
	defer r.s.mu.Unlock()
	r.s.record.rejected = rejected
	r.s.setRecordError(&r.s.record.writeErr, err)
}

// plan returns what the record should hold, and the entries that were weighed to decide that.
func (r *recordWriter) plan() (want, weighed recordEntries) {
	s := r.s
	s.mu.Lock()
	defer s.mu.Unlock()
	want, weighed = make(recordEntries, len(s.members)), s.record.entries
	if s.directoryError() != nil {
		maps.Copy(want, weighed) // These may be namespaces that this replica has yet to see.
	}
	for name := range s.directory.unmatched {
		if uid, recorded := weighed[name]; recorded {
			want[name] = uid
		}
	}
	for name, m := range s.members {
		want[name] = cmp.Or(m.uid, weighed[name])
	}
	return want, weighed
}

func (r *recordWriter) write(ctx context.Context) error {
	want, weighed := r.plan()
	if maps.Equal(want, weighed) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, requests.Timeout)
	defer cancel()
	live, name := r.s.api.builtin, r.s.opts.Record

	stored := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: name.Namespace, Name: name.Name}}
	err := live.Get(ctx, name, stored)
	missing := apierrors.IsNotFound(err)
	if err != nil && !missing {
		return err
	}
	have, err := decodeRecord(stored.Data[recordKey])
	if err != nil {
		return err // Writing over it would forget what it holds.
	}
	for name, uid := range have {
		_, seen := weighed[name]
		if _, wanted := want[name]; !seen && !wanted {
			want[name] = uid // The watch has yet to bring it.
		}
	}
	want.trimToFit(have)
	if maps.Equal(want, have) {
		return nil
	}

	if stored.Data == nil {
		stored.Data = map[string]string{}
	}
	if stored.Data[recordKey], err = want.encode(); err != nil {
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
		return fmt.Errorf("%w: %w", errRecordRejected, err)
	}
	return err
}
