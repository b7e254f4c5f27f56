package await

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/usercode"
)

// Condition reports whether obj is in the awaited state. An error or a panic ends the wait. It is
// called for each state seen, on the goroutine of the wait, and must not block or change obj.
type Condition[T client.Object] func(obj T) (done bool, err error)

var errNilCondition = errors.New("await: the condition is nil, or is an AllOf or AnyOf with no member or a nil one; pass a function")

// test returns errMet, nil to keep waiting, or the condition's error. obj must be a T.
func (c Condition[T]) test(obj client.Object) error {
	done, err := usercode.Get(func() (bool, error) { return c(obj.(T)) })
	if err == nil && done {
		return errMet
	}
	return err
}

// Until waits until cond is met by the object with obj's name and namespace. Like client.Get, it fills
// obj: with the last state seen, even if it returns an error.
//
// If obj has a UID, the wait is for that object. If not, it is for the first object of that name that
// it sees, which need not exist yet. When that object is deleted, its last state is tested, and then
// the wait ends with [ErrDeleted]. A state older than obj's resourceVersion is not tested, unless the
// server has lost that version in a restore of etcd.
//
// An object that is gone before the wait begins has no state to test. Do not share obj between concurrent waits.
// A server that keeps refusing gives an error that matches apierrors.IsForbidden or IsUnauthorized. A kind that is
// not served matches meta.IsNoMatchError, and never counts as a deletion.
func Until[T client.Object](ctx context.Context, w *Waiter, obj T, cond Condition[T]) error {
	q, err := w.queryFor(obj)
	if err != nil {
		return err
	}
	if cond == nil {
		return errNilCondition
	}
	return w.run(ctx, "%s", q, &objectGoal{opts: &w.opts, uid: obj.GetUID(), test: func(state client.Object) error {
		reflect.ValueOf(obj).Elem().Set(reflect.ValueOf(state).Elem())
		return cond.test(state)
	}})
}

// Deleted waits until the object with obj's name and namespace does not exist, or has been replaced by
// one with another UID. If obj has no UID, the first one seen is used. Deleted does not delete the
// object or change obj.
// It succeeds at once for a name that never existed.
func Deleted(ctx context.Context, w *Waiter, obj client.Object) error {
	q, err := w.queryFor(obj)
	if err != nil {
		return err
	}
	return w.run(ctx, "the deletion of %s", q, &objectGoal{opts: &w.opts, uid: obj.GetUID()})
}

// objectGoal follows one object.
type objectGoal struct {
	opts   *Options
	test   func(client.Object) error // nil if the goal is the deletion
	uid    types.UID                 // empty until the caller or the first state seen provides it
	last   client.Object
	absent bool
	// retestAt is when to test last again, or zero.
	retestAt time.Time
}

func (g *objectGoal) replace(objects []client.Object) error {
	if len(objects) == 0 {
		return g.handleAbsence(ErrDeleted)
	}
	return g.update(objects[0], false)
}

func (g *objectGoal) update(obj client.Object, gone bool) error {
	if g.uid != "" && g.uid != obj.GetUID() {
		return g.handleAbsence(fmt.Errorf("%w: its name now belongs to UID %s", ErrDeleted, obj.GetUID()))
	}
	changed := gone || !sameState(g.last, obj)
	if changed {
		g.uid, g.last, g.absent = obj.GetUID(), obj, false
		if err := g.opts.report(Progress{Type: ProgressSeen, Object: obj}); err != nil {
			return err
		}
	}
	if g.test != nil && (changed || isDue(g.retestAt)) {
		g.retestAt = retestTime(obj)
		if result := g.test(obj); result != nil {
			return result
		}
	}
	if gone {
		return g.handleAbsence(ErrDeleted)
	}
	return nil
}

// handleAbsence handles a missing object. cause ends a wait for a state, unless the object has yet to
// be created.
func (g *objectGoal) handleAbsence(cause error) error {
	if !g.absent {
		g.absent = true
		if err := g.opts.report(Progress{Type: ProgressGone, Object: g.last}); err != nil {
			return err
		}
	}
	switch {
	case g.test == nil:
		return errMet
	case g.uid == "" && g.last == nil:
		return nil
	default:
		return cause
	}
}

func (g *objectGoal) nextRetest() time.Time { return g.retestAt }

func (g *objectGoal) lastSeen() string {
	switch {
	case g.last != nil:
		return describe(g.last)
	case g.absent:
		return "it does not exist"
	default:
		return nothingRead
	}
}

// sameState reports whether a new read has returned the state that was seen last, which may be nil.
// It compares the content too, because a restored etcd uses resource versions a second time.
func sameState(last, next client.Object) bool {
	return last != nil && next.GetResourceVersion() != "" && last.GetResourceVersion() == next.GetResourceVersion() && reflect.DeepEqual(last, next)
}
