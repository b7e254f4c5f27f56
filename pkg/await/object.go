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
// called once for each state seen, on the goroutine of the wait, and must not block or change obj.
type Condition[T client.Object] func(obj T) (done bool, err error)

var errNilCondition = errors.New("await: the condition is nil, or is an AllOf or AnyOf with no member or a nil one; pass a function")

// test returns the verdict on obj, which must be a T.
func (c Condition[T]) test(obj client.Object) error {
	done, err := usercode.Get(func() (bool, error) { return c(obj.(T)) })
	if err == nil && done {
		return errMet
	}
	return err
}

// Until waits until cond holds for the object with obj's name and namespace. Like client.Get it
// fills obj, with the last state seen, also if it then returns an error.
//
// If obj has a UID, the wait is for that object. If not, it is for the first one seen, which need
// not exist yet. When that object is deleted its last state is tested, and then the wait ends with
// [ErrDeleted]. No state older than obj's resourceVersion is ever tested.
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

// Deleted waits until the object with obj's name and namespace is absent, or has been replaced by
// one with another UID than obj's or, if obj has none, than the first one seen. It neither deletes
// the object nor changes obj.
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
	uid    types.UID                 // empty until the wait is bound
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

// vanish handles an object that is not there. cause ends a wait for a state, if it was bound.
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
