package nsselector

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/cespare/xxhash/v2"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/tenure-operator/tenure/internal/backoff"
	"github.com/tenure-operator/tenure/internal/stop"
	"github.com/tenure-operator/tenure/pkg/nsselector/internal/listwatch"
	"github.com/tenure-operator/tenure/pkg/nsselector/internal/requests"
)

const (
	// guardPoll is how often a pin in a namespace that is leaving is reconsidered. That costs no
	// request while the cache shows a holder.
	guardPoll = 250 * time.Millisecond
	// farewellAttempts bounds the last release in a dropped namespace.
	farewellAttempts = 5
)

// guardFinalizer differs between deployments, as their records do, so that none releases another's
// pin. It is stored in clusters: do not change how it is derived.
func (o Options) guardFinalizer() string {
	return fmt.Sprintf("tenure.dev/guard-%016x", xxhash.Sum64String(o.Record.String()))
}

// isPinned asks the server. A pin is only ever put where its binding allows this read.
func (s *Selector) isPinned(ctx context.Context, namespace string) (bool, error) {
	binding, err := s.getBinding(ctx, namespace)
	return binding != nil && controllerutil.ContainsFinalizer(binding, s.opts.guardFinalizer()), err
}

// getBinding returns nil if there is no binding that the operator may see.
func (s *Selector) getBinding(ctx context.Context, namespace string) (*rbacv1.RoleBinding, error) {
	binding := &rbacv1.RoleBinding{}
	err := s.api.limiter.Do(ctx, requests.Urgent, func(ctx context.Context) error {
		return s.api.builtin.Get(ctx, client.ObjectKey{Namespace: namespace, Name: s.opts.Guard}, binding)
	})
	switch {
	case err == nil:
		return binding, nil
	case apierrors.IsNotFound(err), apierrors.IsForbidden(err):
		return nil, nil
	default:
		return nil, err
	}
}

// guard keeps the operator's RoleBinding in each namespace for as long as the operator needs it.
type guard struct{ s *Selector }

func (*guard) NeedLeaderElection() bool { return true }
func (*guard) Restartable() bool        { return true }
func (*guard) String() string           { return "nsselector guard" }

// Start leaves the pins in place when it returns: a namespace may be deleted between two leaders.
func (g *guard) Start(ctx context.Context) error {
	s := g.s
	if !waitFor(ctx, s.known, nil) {
		return nil
	}
	var running sync.WaitGroup
	defer running.Wait()

	changes := make(chan string)
	s.subscribe(ctx, func(status NamespaceStatus) {
		select {
		case changes <- status.Name:
		case <-ctx.Done():
		}
	})
	pins := map[string]*pin{}
	for {
		select {
		case <-ctx.Done():
			return nil
		case name := <-changes:
			s.mu.Lock()
			m := s.members[name]
			s.mu.Unlock()
			switch p := pins[name]; {
			case m == nil:
				delete(pins, name)
			case p != nil && p.m == m:
				p.wake.send()
			default:
				p = &pin{s: s, m: m, wake: newSignal()}
				pins[name] = p
				running.Go(func() { p.run(ctx) })
			}
		}
	}
}

// pin is the guard's work in one namespace.
type pin struct {
	s    *Selector
	m    *member
	wake signal

	// doomed is a binding whose namespace the server has said is being deleted. That is final for the
	// binding, but not for the name: without a list of Namespaces, a namesake is the same member.
	doomed  types.UID
	surveys requests.Poll

	// Selector.mu guards these.
	binding  *rbacv1.RoleBinding
	watchErr error
}

func (p *pin) run(term context.Context) {
	ctx, cancel := context.WithCancelCause(term)
	defer context.AfterFunc(p.m.ctx, func() { cancel(errLeft) })()
	var watching sync.WaitGroup
	watching.Go(func() { p.watch(ctx) })

	for failures := 0; ctx.Err() == nil; {
		poll, err := p.pass(ctx)
		if ctx.Err() != nil {
			break
		}
		p.report(err)
		var again <-chan time.Time
		if err != nil {
			failures++
			if failures > 1 && !p.m.leaving.Load() && p.s.api.polls.Wait(ctx) != nil {
				break
			}
			again = time.After(listwatch.RetryDelay.Jittered(failures))
		} else if failures = 0; poll {
			again = time.After(guardPoll)
		}
		backoff.Sleep(ctx, tendPause) // Another writer that undoes the pin must not make this spin.
		select {
		case <-p.wake:
		case <-again:
		case <-ctx.Done():
		}
	}
	cancel(nil)
	watching.Wait()
	p.set(func() { p.watchErr = nil })
	p.report(nil)
	p.farewell(term)
}

func (p *pin) watch(ctx context.Context) {
	s := p.s
	s.api.watchers.New(listwatch.Config{
		Client: s.api.builtin, Example: &rbacv1.RoleBinding{}, Namespace: p.m.name, Scope: listwatch.Named(s.opts.Guard),
		Sink: listwatch.Single[*rbacv1.RoleBinding]{
			OnChange: func(binding *rbacv1.RoleBinding) { p.set(func() { p.binding = binding }) },
			OnReport: func(err error) {
				err = capture(err)
				p.set(func() { p.watchErr = err })
			},
		},
	}).Run(ctx)
}

// priority lets the requests that a deletion or a drain waits for go first.
func (p *pin) priority() requests.Priority {
	if p.m.leaving.Load() || p.doomed != "" {
		return requests.Urgent
	}
	return requests.Normal
}

func (p *pin) set(change func()) {
	p.s.mu.Lock()
	defer p.s.mu.Unlock()
	change()
	p.wake.send()
}

func (p *pin) report(err error) {
	if apierrors.IsConflict(err) || errors.Is(err, errNotHeld) {
		return
	}
	err = capture(err)
	p.s.mu.Lock()
	defer p.s.mu.Unlock()
	if err == nil {
		err = p.watchErr
	}
	if err != nil {
		p.s.metrics.failed(operationGuard)
		err = fmt.Errorf("guarding RoleBinding %q: %w", p.s.opts.Guard, err)
	}
	p.m.guardErr = err
	p.s.refresh(p.m)
}

// pass pins or releases the binding, and says whether to look again without being woken.
func (p *pin) pass(ctx context.Context) (poll bool, err error) {
	s := p.s
	s.mu.Lock()
	binding, selected, drained := p.binding, p.m.selected(), p.m.drained
	s.mu.Unlock()
	if binding == nil {
		return false, nil
	}

	switch pinned := controllerutil.ContainsFinalizer(binding, s.opts.guardFinalizer()); {
	case pinned && drained:
		return true, p.patch(ctx, binding, controllerutil.RemoveFinalizer)
	case pinned && binding.DeletionTimestamp != nil:
		needed, err := p.stillNeeded(ctx, binding.UID)
		if needed || err != nil {
			return true, err
		}
		return true, p.patch(ctx, binding, controllerutil.RemoveFinalizer)
	case pinned, drained, binding.DeletionTimestamp != nil:
		return !selected, nil
	case binding.RoleRef.Kind != "ClusterRole":
		return false, errors.New("it refers to a Role, which is deleted with the namespace whatever is pinned; bind a ClusterRole instead")
	}
	// Without this right, a namespace's deletion could not be told from a revocation later.
	if _, err := p.isTerminating(ctx); err != nil {
		return false, err
	}
	return !selected, p.patch(ctx, binding, controllerutil.AddFinalizer)
}

// stillNeeded decides about a binding that is being deleted.
func (p *pin) stillNeeded(ctx context.Context, binding types.UID) (needed bool, err error) {
	s := p.s
	if p.doomed != binding {
		// In doubt about the right to ask, a revocation wins.
		terminating, err := p.isTerminating(ctx)
		if err != nil && !apierrors.IsForbidden(err) {
			return true, err
		}
		if !terminating {
			return false, nil
		}
		p.doomed = binding
	}
	s.mu.Lock()
	watches := slices.Collect(maps.Values(p.m.watches))
	s.mu.Unlock()
	all := *s.holds.Load()
	if len(surveyCache(watches, all).holders) > 0 {
		p.surveys = requests.Poll{}
		return true, nil
	}
	if !p.surveys.Due(s.api.polls) {
		return true, nil
	}
	// Kinds are deleted in random order, and an object whose turn has not come may yet get a finalizer.
	live, err := s.api.surveyLive(ctx, p.m.name, all)
	if apierrors.IsForbidden(err) {
		err = nil // This binding is of no use for that kind.
	}
	if needed = len(live.holders) > 0 || live.unmarked; needed {
		p.surveys.Postpone(listwatch.RetryDelay)
	}
	return needed, err
}

// isTerminating asks the server, or the watch of Namespaces if it may not.
func (p *pin) isTerminating(ctx context.Context) (bool, error) {
	s, namespace := p.s, partial(namespaceKind)
	err := s.api.limiter.Do(ctx, p.priority(), func(ctx context.Context) error {
		return s.api.builtin.Get(ctx, client.ObjectKey{Name: p.m.name}, namespace)
	})
	if apierrors.IsForbidden(err) && !s.blind.Load() {
		s.mu.Lock()
		defer s.mu.Unlock()
		return p.m.terminating, nil
	}
	if client.IgnoreNotFound(err) != nil {
		return false, fmt.Errorf("reading the namespace, for which the bound ClusterRole needs get on namespaces: %w", err)
	}
	return namespace.DeletionTimestamp != nil, nil
}

// patch carries the resourceVersion, so it undoes no other finalizer and never lands on a successor.
func (p *pin) patch(ctx context.Context, binding *rbacv1.RoleBinding, edit func(client.Object, string) bool) error {
	edited := binding.DeepCopy()
	if !edit(edited, p.s.opts.guardFinalizer()) {
		return nil
	}
	err := p.s.api.limiter.Do(ctx, p.priority(), func(ctx context.Context) error {
		if !stop.Held(ctx)() {
			return errNotHeld
		}
		return p.s.api.builtin.Patch(ctx, edited, client.MergeFromWithOptions(binding, client.MergeFromWithOptimisticLock{}))
	})
	if err == nil {
		// Releasing may end the very right to write, so the same change must not be tried twice.
		p.set(func() {
			if p.binding == binding {
				p.binding = edited
			}
		})
	}
	return client.IgnoreNotFound(err)
}

// farewell removes a pin that was still on its way when the namespace was dropped, or given up on.
func (p *pin) farewell(ctx context.Context) {
	for attempt := 1; attempt <= farewellAttempts && ctx.Err() == nil; attempt++ {
		p.s.mu.Lock()
		_, watched := p.s.members[p.m.name]
		p.s.mu.Unlock()
		if watched {
			return
		}
		binding, err := p.s.getBinding(ctx, p.m.name)
		if binding != nil {
			err = p.patch(ctx, binding, controllerutil.RemoveFinalizer)
		}
		if err == nil {
			return
		}
		backoff.Sleep(ctx, listwatch.RetryDelay.Jittered(attempt))
	}
}
