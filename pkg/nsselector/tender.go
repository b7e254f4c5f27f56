package nsselector

import (
	"fmt"
	"maps"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tenure-operator/tenure/internal/backoff"
	"github.com/tenure-operator/tenure/internal/seam"
	"github.com/tenure-operator/tenure/pkg/nsselector/internal/requests"
)

const (
	// settleTime lets a reconciler that read an object just before the deselection add its
	// finalizer before the live read that would miss it.
	settleTime = time.Second
	// lingerTime bounds the wait for the last Delete events of a namespace that is gone. They come on
	// other watches, which may be a little behind the one for Namespaces.
	lingerTime = 5 * time.Second
	// tendPause bounds how often a busy namespace is surveyed.
	tendPause = 50 * time.Millisecond
)

var (
	confirmRetry = backoff.Exponential{Initial: 250 * time.Millisecond, Max: 10 * time.Second}
	probePeriod  = backoff.Exponential{Initial: time.Second, Max: 10 * time.Second}
)

// tender sees a namespace out. It runs only while that is leaving or, if Namespaces cannot be
// listed, while an object waits for a finalizer, which is then the only sign of a deletion.
type tender struct {
	s *Selector
	m *member

	last             round
	confirms, probes requests.Poll
	loggedAt         time.Time
	cacheMissed      bool // the last live read found holders, and the cache has shown none since
}

// round is the state that one pass works from.
type round struct {
	verdict   verdict
	verdictAt time.Time
	holds     *holds
}

// startTending needs mu.
func (s *Selector) startTending(m *member) {
	if !m.tending.Swap(true) {
		s.spawn((&tender{s: s, m: m, loggedAt: time.Now()}).run)
	}
}

func (t *tender) run() {
	for {
		next, goOn := t.pass()
		if !goOn || !backoff.Sleep(t.m.ctx, tendPause) {
			return
		}
		if logAt := t.logIfDue(); next.IsZero() || logAt.Before(next) {
			next = logAt
		}
		select {
		case <-t.m.wake:
		case <-time.After(time.Until(next)):
		case <-t.m.ctx.Done():
			return
		}
	}
}

// current needs mu.
func (t *tender) current() round { return round{t.m.verdict, t.m.verdictAt, t.s.holds.Load()} }

// survey needs mu, so that no decision is taken on a set of watches that has changed.
func (t *tender) survey(all holds) survey {
	return surveyCache(slices.Collect(maps.Values(t.m.watches)), all)
}

// pass does what is due, and returns when more will be; the zero time is not before a change.
func (t *tender) pass() (next time.Time, goOn bool) {
	s, m := t.s, t.m
	s.mu.Lock()
	now, watches, leaving := t.current(), slices.Collect(maps.Values(m.watches)), !m.leavingAt.IsZero()
	s.mu.Unlock()
	if now != t.last {
		t.last, t.confirms, t.probes = now, requests.Poll{}, requests.Poll{}
	}
	var holding holds // Nothing holds a namespace that is not leaving.
	if leaving {
		holding = *now.holds
	}
	cached := surveyCache(watches, holding)

	switch {
	case now.verdict == linger:
		if next = now.verdictAt.Add(lingerTime); cached.objects == 0 || time.Now().After(next) {
			t.update(func() {
				s.drop(m, seam.Deleted)
				s.reportEmptyLocked()
			})
		}
		return next, true
	case now.verdict == yield, now.verdict == drain && len(cached.holders) == 0:
		if settled := now.verdictAt.Add(settleTime); now.verdict == drain && cached.unmarked && time.Now().Before(settled) {
			return settled, true
		}
		if t.confirms.Due(s.api.polls) {
			t.confirm()
			t.confirms.Postpone(confirmRetry)
		}
		return t.confirms.Next(), true
	case !leaving && (cached.finalized == nil || !s.blind.Load()):
		return time.Time{}, !t.retire()
	default:
		t.confirms, t.cacheMissed = requests.Poll{}, false
		return t.watchOver(cached, leaving), true
	}
}

// update runs change under the lock, unless the pass is out of date, in which case another is due.
func (t *tender) update(change func()) {
	t.s.mu.Lock()
	defer t.s.mu.Unlock()
	if t.m.ctx.Err() == nil && t.current() == t.last {
		change()
		t.s.refresh(t.m)
	}
}

func (t *tender) retire() (retired bool) {
	t.update(func() {
		// Clearing the flag first means that an event is either in this survey or starts a new tender.
		t.m.tending.Store(false)
		retired = !t.s.blind.Load() || t.survey(nil).finalized == nil
		t.m.tending.Store(!retired)
		t.m.readErr = nil
	})
	return retired
}

// watchOver publishes what holds the namespace, and notices if the operator can no longer act on it.
func (t *tender) watchOver(cached survey, leaving bool) (next time.Time) {
	t.update(func() {
		t.m.drained = false
		if leaving {
			t.m.holders = cached.holders
		}
		if cached.finalized == nil {
			t.m.readErr = nil
		}
	})
	switch {
	case cached.finalized == nil:
		t.probes = requests.Poll{}
	case t.probes.Next().IsZero():
		t.probes.Postpone(probePeriod)
	case t.probes.Due(t.s.api.polls):
		err := capture(t.s.api.probe(t.m.ctx, t.m.name, cached.finalized.gvk))
		t.update(func() { t.setReadError(err) })
		t.probes.Postpone(probePeriod)
	}
	return t.probes.Next()
}

// confirm drops the namespace if the server agrees that nothing is left to do in it.
func (t *tender) confirm() {
	s, m := t.s, t.m
	var (
		live   findings
		err    error
		pinned bool
	)
	if t.last.verdict == drain {
		live, err = s.api.surveyLive(m.ctx, m.name, *t.last.holds)
	}
	if apierrors.IsForbidden(err) {
		err = t.weighRefusal(live.refused, capture(err))
	}
	if s.opts.Guard != "" && err == nil && len(live.holders) == 0 {
		pinned, err = s.isPinned(m.ctx, m.name)
	}
	err = capture(err)
	t.update(func() {
		t.setReadError(err)
		if err != nil {
			return
		}
		m.holders, t.cacheMissed = live.holders, len(live.holders) > 0
		m.drained = len(live.holders) == 0 && (t.last.verdict == yield || len(t.survey(*t.last.holds).holders) == 0)
		if m.drained && !pinned {
			s.drop(m, m.departure)
		}
	})
}

// weighRefusal returns nil if the cache may have the last word on the refused kinds, as it usually
// must: label and RoleBinding often go together.
func (t *tender) weighRefusal(kinds []schema.GroupKind, refusal error) error {
	s, m := t.s, t.m
	s.mu.Lock()
	defer s.mu.Unlock()
	neverCached := func(kind schema.GroupKind) bool { return !m.hasCached(kind) }
	switch {
	case m.recalled && s.record.recalls(m.name, m.uid) && slices.ContainsFunc(kinds, neverCached):
		return fmt.Errorf("an earlier process may have left finalizers; to give up on them, remove the namespace from ConfigMap %s: %w",
			s.opts.Record, refusal)
	case t.cacheMissed:
		return refusal
	default:
		return nil
	}
}

// setReadError needs mu.
func (t *tender) setReadError(err error) {
	if t.m.readErr = err; err != nil {
		t.s.metrics.failed(operationDrain)
	}
}

func (t *tender) logIfDue() (next time.Time) {
	if period := t.s.opts.DrainLogPeriod; time.Since(t.loggedAt) >= period {
		t.loggedAt = time.Now()
		t.s.mu.Lock()
		status := t.m.status()
		t.s.mu.Unlock()
		if !status.DrainingSince.IsZero() {
			t.s.log.Info("Namespace is still draining", "namespace", status.Name, "reason", status.Reason,
				"for", time.Since(status.DrainingSince).Round(time.Second).String(),
				"holderCount", status.HolderCount, "holders", status.Holders)
		}
	}
	return t.loggedAt.Add(t.s.opts.DrainLogPeriod)
}
