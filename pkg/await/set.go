package await

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// AtLeast is how many objects a wait over a set expects. Every condition is true of an empty set, so
// without it a mistyped selector would count as a success.
type AtLeast int

// AllowEmpty makes an empty set a success.
const AllowEmpty AtLeast = 0

// UntilAll waits until at least expect objects match opts, and all that match meet cond at the same
// time. Objects may join and leave the set during the wait. T is a pointer to an item of list.
//
// Like client.List, it fills the items of list: with the last states seen, even if it returns an
// error. A state older than list's resourceVersion is not tested, unless the server has lost that
// version in a restore of etcd.
//
// Without client.InNamespace the set spans all namespaces. Field selectors go to the server. Limit and Continue are errors.
func UntilAll[T client.Object](ctx context.Context, w *Waiter, list client.ObjectList, expect AtLeast, cond Condition[T], opts ...client.ListOption) error {
	q, g, err := w.newSetGoal(list, expect, opts)
	if err != nil {
		return err
	}
	if cond == nil {
		return errNilCondition
	}
	if _, ok := q.prototype.(T); !ok {
		return fmt.Errorf("await: the condition takes %s, but %T holds %T; pass a condition for that type", reflect.TypeFor[T](), list, q.prototype)
	}
	g.test = cond.test
	err = w.run(ctx, "%s", q, g)
	if g.members == nil {
		return err
	}
	items := make([]runtime.Object, 0, len(g.members))
	for _, key := range sortedKeys(g.members) {
		items = append(items, g.members[key].obj)
	}
	return cmp.Or(err, meta.SetList(list, items))
}

// AllDeleted waits until no object of list's kind matches opts. An object that stops matching
// counts as gone. If fewer than expected match at the start, it fails with [ErrTooFew]; pass
// [AllowEmpty] if they may be gone already. It neither deletes anything nor changes list.
func AllDeleted(ctx context.Context, w *Waiter, list client.ObjectList, expect AtLeast, opts ...client.ListOption) error {
	q, g, err := w.newSetGoal(list, expect, opts)
	if err != nil {
		return err
	}
	return w.run(ctx, "the deletion of %s", q, g)
}

func (w *Waiter) newSetGoal(list client.ObjectList, expect AtLeast, opts []client.ListOption) (*query, *setGoal, error) {
	if expect < 0 {
		return nil, nil, fmt.Errorf("await: AtLeast is %d; pass a positive number, or AllowEmpty", expect)
	}
	q, err := w.queryForList(list, opts)
	if err != nil {
		return nil, nil, err
	}
	return q, &setGoal{opts: &w.opts, expect: int(expect)}, nil
}

// setGoal follows all the objects that match. A change costs one test, however large the set is.
type setGoal struct {
	opts    *Options
	test    func(client.Object) error // nil if the goal is the deletion
	expect  int
	members map[client.ObjectKey]member // nil until the first read
	pending int                         // members that are not done
	// retestAt is zero, or no later than the earliest retestAt of the members.
	retestAt time.Time
}

type member struct {
	obj      client.Object
	done     bool
	retestAt time.Time // when to test obj again, or zero
}

func (g *setGoal) replace(objects []client.Object) error {
	first, before := g.members == nil, g.members
	g.members, g.pending, g.retestAt = make(map[client.ObjectKey]member, len(objects)), 0, time.Time{}
	var failure error
	for _, obj := range objects {
		key := client.ObjectKeyFromObject(obj)
		next := before[key]
		delete(before, key)
		switch {
		case failure != nil: // the rest is only recorded, so that the caller's list is complete
			next = member{obj: obj, done: next.done && sameState(next.obj, obj)}
		case !sameState(next.obj, obj):
			next, failure = g.reportAndTest(obj)
		case isDue(next.retestAt):
			next, failure = g.testMember(obj)
		}
		g.add(key, next)
	}
	if failure != nil {
		return failure
	}
	for _, key := range sortedKeys(before) {
		if err := g.opts.report(Progress{Type: ProgressGone, Object: before[key].obj}); err != nil {
			return err
		}
	}
	if first && g.test == nil && len(objects) < g.expect {
		return fmt.Errorf("%w: expected at least %d", ErrTooFew, g.expect)
	}
	return g.result()
}

func (g *setGoal) update(obj client.Object, gone bool) error {
	key := client.ObjectKeyFromObject(obj)
	if old, known := g.members[key]; known && !old.done {
		g.pending--
	}
	if gone {
		delete(g.members, key)
		return cmp.Or(g.opts.report(Progress{Type: ProgressGone, Object: obj}), g.result())
	}
	next, err := g.reportAndTest(obj)
	g.add(key, next)
	return cmp.Or(err, g.result())
}

func (g *setGoal) reportAndTest(obj client.Object) (member, error) {
	if err := g.opts.report(Progress{Type: ProgressSeen, Object: obj}); err != nil || g.test == nil {
		return member{obj: obj}, err
	}
	return g.testMember(obj)
}

func (g *setGoal) testMember(obj client.Object) (member, error) {
	m := member{obj: obj, retestAt: retestTime(obj)}
	result := g.test(obj)
	m.done = errors.Is(result, errMet)
	if m.done || result == nil {
		return m, nil
	}
	return m, fmt.Errorf("%q: %w", obj.GetName(), result)
}

func (g *setGoal) add(key client.ObjectKey, m member) {
	g.members[key] = m
	if !m.done {
		g.pending++
	}
	if !m.retestAt.IsZero() && (g.retestAt.IsZero() || m.retestAt.Before(g.retestAt)) {
		g.retestAt = m.retestAt
	}
}

func (g *setGoal) nextRetest() time.Time { return g.retestAt }

func (g *setGoal) result() error {
	if g.pending == 0 && (g.test == nil || len(g.members) >= g.expect) {
		return errMet
	}
	return nil
}

func (g *setGoal) lastSeen() string {
	if g.members == nil {
		return nothingRead
	}
	text := fmt.Sprintf("%d matching", len(g.members))
	if g.test != nil {
		text += fmt.Sprintf(" of at least %d expected, %d not done", g.expect, g.pending)
	}
	const maxExamples = 3
	var examples []string
	for _, key := range sortedKeys(g.members) {
		if m := g.members[key]; !m.done && len(examples) < maxExamples {
			examples = append(examples, fmt.Sprintf(", %q (%s)", key.Name, describe(m.obj)))
		}
	}
	text += strings.Join(examples, "")
	if more := g.pending - len(examples); more > 0 {
		text += fmt.Sprintf(" and %d more", more)
	}
	return text
}

func sortedKeys(members map[client.ObjectKey]member) []client.ObjectKey {
	return slices.SortedFunc(maps.Keys(members), func(a, b client.ObjectKey) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
}
