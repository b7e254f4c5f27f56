package drain

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/tenure-operator/tenure/internal/backoff"
	"github.com/tenure-operator/tenure/internal/channels"
	"github.com/tenure-operator/tenure/internal/term"
	"github.com/tenure-operator/tenure/pkg/nsselector/internal/listwatch"
	"github.com/tenure-operator/tenure/pkg/nsselector/internal/membership"
)

const (
	// pollPeriod is how often a pin in a namespace that is leaving is reconsidered. That costs no
	// request while the cache shows a holder.
	pollPeriod = 250 * time.Millisecond
	// pinPause keeps another writer that undoes the pin from making this one spin.
	pinPause = 50 * time.Millisecond
	// lastReleaseAttempts bounds the last release in a dropped namespace.
	lastReleaseAttempts = 5
)

// pin is the guard's work in one namespace.
type pin struct {
	*guard
	namespace *membership.Namespace
	term      context.Context
	wake      chan struct{}

	// terminatingFor is the binding whose namespace is known to be Terminating. It is a UID and not a flag,
	// because without a list of Namespaces this pin also serves a later namespace of the same name.
	terminatingFor types.UID
	surveys        poll

	// mu guards what the watch of the binding has shown.
	mu       sync.Mutex
	binding  *rbacv1.RoleBinding
	watchErr error
}

func (p *pin) run() {
	ctx, cancel := context.WithCancelCause(p.term)
	defer context.AfterFunc(p.namespace.Context(), func() { cancel(context.Cause(p.namespace.Context())) })()
	var watching sync.WaitGroup
	watching.Go(func() { p.watch(ctx) })

	for failures := 0; ctx.Err() == nil; {
		recheck, err := p.pass(ctx)
		if ctx.Err() != nil {
			break
		}
		p.report(err)
		var again <-chan time.Time
		if err != nil {
			failures++
			if failures > 1 && !p.namespace.Snapshot().Leaving && p.polls.Wait(ctx) != nil {
				break
			}
			again = time.After(listwatch.RetryDelay.Jittered(failures))
		} else {
			failures = 0
			if recheck {
				again = time.After(pollPeriod)
			}
		}
		backoff.Sleep(ctx, pinPause)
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
	if !p.namespace.HasMoved() {
		p.releaseAfterDrop(p.term)
	}
}

func (p *pin) watch(ctx context.Context) {
	p.Set.Group.New(listwatch.Config{
		Client: p.Builtin, Example: &rbacv1.RoleBinding{}, Namespace: p.namespace.Name(), Scope: listwatch.Named(p.Set.Guard),
		Sink: listwatch.Single[*rbacv1.RoleBinding]{
			OnChange: func(binding *rbacv1.RoleBinding) { p.set(func() { p.binding = binding }) },
			OnReport: func(err error) { p.set(func() { p.watchErr = err }) },
		},
	}).Run(ctx)
}

// priority lets the requests that a deletion or a drain waits for go first.
func (p *pin) priority() listwatch.Priority {
	if p.namespace.Snapshot().Leaving || p.terminatingFor != "" {
		return listwatch.Urgent
	}
	return listwatch.Normal
}

func (p *pin) set(change func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change()
	channels.Signal(p.wake)
}

func (p *pin) watched() (*rbacv1.RoleBinding, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.binding, p.watchErr
}

func (p *pin) report(err error) {
	if apierrors.IsConflict(err) || errors.Is(err, errNotHeld) {
		return
	}
	if err == nil {
		_, err = p.watched()
	}
	if err != nil {
		p.OnGuardError()
		err = fmt.Errorf("guarding RoleBinding %q: %w", p.Set.Guard, err)
	}
	p.namespace.ReportGuard(err)
}

// pass pins or releases the binding, and says whether to look again without being woken.
func (p *pin) pass(ctx context.Context) (recheck bool, err error) {
	binding, _ := p.watched()
	now := p.namespace.Snapshot()
	selected, drained := now.Selected, now.Drained
	if binding == nil {
		return false, nil
	}

	switch pinned := controllerutil.ContainsFinalizer(binding, p.finalizer); {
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
	if p.terminatingFor != binding {
		// In doubt about the right to ask, a revocation wins.
		terminating, err := p.isTerminating(ctx)
		if err != nil && !apierrors.IsForbidden(err) {
			return true, err
		}
		if !terminating {
			return false, nil
		}
		p.terminatingFor = binding
	}
	all := p.Set.Holding()
	if len(p.namespace.Cached().Survey(all).Holders) > 0 {
		p.surveys = poll{}
		return true, nil
	}
	if !p.surveys.due(p.polls) {
		return true, nil
	}
	// Kinds are deleted in random order, and an object whose turn has not come may yet get a finalizer.
	live, err := p.survey(ctx, p.namespace.Name(), all)
	if apierrors.IsForbidden(err) {
		err = nil // This binding is of no use for that kind.
	}
	needed = len(live.Holders) > 0 || live.MayGrow
	if needed {
		p.surveys.postpone(listwatch.RetryDelay)
	}
	return needed, err
}

// isTerminating asks the server, or the watch of Namespaces if it may not.
func (p *pin) isTerminating(ctx context.Context) (bool, error) {
	namespace := membership.EmptyNamespace()
	err := p.Set.Group.Do(ctx, p.priority(), func(ctx context.Context) error {
		return p.Builtin.Get(ctx, client.ObjectKey{Name: p.namespace.Name()}, namespace)
	})
	if apierrors.IsForbidden(err) && !p.Set.CannotListNamespaces() {
		return p.namespace.Snapshot().Terminating, nil
	}
	if client.IgnoreNotFound(err) != nil {
		return false, fmt.Errorf("reading the namespace, for which the bound ClusterRole needs get on namespaces: %w", err)
	}
	return namespace.DeletionTimestamp != nil, nil
}

// patch carries the resourceVersion, so it undoes no other finalizer and never lands on a successor.
func (p *pin) patch(ctx context.Context, binding *rbacv1.RoleBinding, edit func(client.Object, string) bool) error {
	edited := binding.DeepCopy()
	if !edit(edited, p.finalizer) {
		return nil
	}
	err := p.Set.Group.Do(ctx, p.priority(), func(ctx context.Context) error {
		if !term.Held(ctx)() {
			return errNotHeld
		}
		return p.Builtin.Patch(ctx, edited, client.MergeFromWithOptions(binding, client.MergeFromWithOptimisticLock{}))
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

// releaseAfterDrop removes a pin that was still on its way when the namespace was dropped, or given up on.
func (p *pin) releaseAfterDrop(ctx context.Context) {
	for attempt := 1; attempt <= lastReleaseAttempts && ctx.Err() == nil; attempt++ {
		if p.Set.Get(p.namespace.Name()) != nil {
			return
		}
		binding, err := p.getBinding(ctx, p.namespace.Name())
		if binding != nil {
			err = p.patch(ctx, binding, controllerutil.RemoveFinalizer)
		}
		if err == nil {
			return
		}
		backoff.Sleep(ctx, listwatch.RetryDelay.Jittered(attempt))
	}
}
