package membership

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tenure-operator/tenure/internal/channels"
	"github.com/tenure-operator/tenure/internal/usercode"
	"github.com/tenure-operator/tenure/pkg/nsselector/internal/captured"
)

// A label selector is an interface, so its Matches may be an adopter's code that blocks or panics.
// It runs on the goroutines of this file, with no lock held, and a review only reads the result.

const (
	// matchPatience is how long one namespace's Matches may delay the changes of other namespaces.
	matchPatience = time.Second
	// matchWorkers bounds the goroutines that a Matches which never returns can keep.
	matchWorkers = 16
)

var errMatchPending = errors.New("its Matches has not returned")

// labelMatch is the matching of one namespace's labels against one selection and against HandOver.
type labelMatch struct {
	selection *Selection
	labels    labelList
	// overdue is set once a review has needed the result, which must then cause another review.
	overdue atomic.Bool

	done                chan struct{} // closed once the fields below are set
	matches, handedOver bool
	err                 error
}

// The entries whose match has succeeded share these, which saves memory for each namespace.
var selectedMatch, unselectedMatch, handedOverMatch = finishedMatch(true, false), finishedMatch(false, false), finishedMatch(false, true)

func finishedMatch(matches, handedOver bool) *labelMatch {
	m := &labelMatch{done: make(chan struct{}), matches: matches, handedOver: handedOver}
	close(m.done)
	return m
}

// compact returns a match with the same result.
func (m *labelMatch) compact() *labelMatch {
	switch {
	case !channels.IsClosed(m.done) || m.err != nil:
		return m
	case m.matches:
		return selectedMatch
	case m.handedOver:
		return handedOverMatch
	default:
		return unselectedMatch
	}
}

// result does not wait.
func (m *labelMatch) result() (matches, handedOver bool, err error) {
	if !channels.IsClosed(m.done) {
		m.overdue.Store(true)
	}
	// This second look cannot miss a worker that saw overdue unset.
	if !channels.IsClosed(m.done) {
		return false, false, errMatchPending
	}
	return m.matches, m.handedOver, m.err
}

// matchLabels sets the match of each entry, and waits for the results for at most patience. An
// entry keeps a match of the same labels that is still running, so that a relist starts no second one.
func (s *Set) matchLabels(chosen *Selection, entries map[string]entry, patience time.Duration) {
	var started []*labelMatch
	for name, e := range entries {
		if m := e.match; m != nil && m.selection == chosen && !channels.IsClosed(m.done) && slices.Equal(m.labels, e.labels) {
			continue
		}
		m := &labelMatch{selection: chosen, labels: e.labels, done: make(chan struct{})}
		e.match = m
		entries[name] = e
		if matches, decided := chosen.byName(name); decided && (matches || s.config.HandOver == nil) {
			m.matches = matches
			close(m.done)
			continue
		}
		started = append(started, m)
		s.matchers.submit(func() { s.runMatch(name, m) })
	}

	awaitMatches(started, patience)
	for name, e := range entries {
		e.match = e.match.compact()
		entries[name] = e
	}
}

func awaitMatches(started []*labelMatch, patience time.Duration) {
	deadline := time.NewTimer(patience)
	defer deadline.Stop()
	for _, m := range started {
		select {
		case <-m.done:
		case <-deadline.C:
			return
		}
	}
}

func (s *Set) runMatch(name string, m *labelMatch) {
	m.err = captured.From(usercode.Call(func() error {
		set := m.labels.asSet()
		m.matches = m.selection.matches(name, set)
		m.handedOver = !m.matches && s.config.HandOver != nil && s.config.HandOver.Matches(set)
		return nil
	}))
	close(m.done)
	if m.overdue.Load() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.reviewLocked(name)
	}
}

// setMatchErrorLocked notes whether the namespace's labels could be matched.
func (s *Set) setMatchErrorLocked(name string, err error) {
	_, before := s.directory.unmatched[name]
	switch {
	case err != nil:
		problem := fmt.Errorf("a label selector failed for namespace %q, which stays as it was: %w", name, err)
		s.directory.unmatched[name] = problem
		if !before {
			s.config.OnCallbackError()
			s.config.Group.Log.Error(problem, "Cannot match the labels of a namespace", "namespace", name)
		}
	case before:
		delete(s.directory.unmatched, name)
		s.publishKnowledgeLocked()
		channels.Signal(s.changed)
	}
}

// matchErrorLocked returns the failure of the first namespace, by name, whose labels could not be matched.
func (s *Set) matchErrorLocked() error {
	var first string
	for name := range s.directory.unmatched {
		if first == "" || name < first {
			first = name
		}
	}
	return s.directory.unmatched[first]
}

// matcherPool runs jobs on at most matchWorkers goroutines, and has none while it is idle.
type matcherPool struct {
	mu      sync.Mutex
	jobs    []func()
	workers int
}

func (p *matcherPool) submit(job func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.jobs = append(p.jobs, job)
	if p.workers < matchWorkers {
		p.workers++
		go func() {
			for job := p.take(); job != nil; job = p.take() {
				job()
			}
		}()
	}
}

// take returns nil when the worker must end.
func (p *matcherPool) take() func() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.jobs) == 0 {
		p.jobs = nil
		p.workers--
		return nil
	}
	job := p.jobs[0]
	p.jobs = p.jobs[1:]
	return job
}
