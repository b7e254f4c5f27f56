package siblings

import (
	"reflect"
	"runtime"
	"sync"
	"weak"

	"sigs.k8s.io/controller-runtime/pkg/cache"

	"github.com/tenure-operator/tenure/pkg/timers/internal/reporter"
	"github.com/tenure-operator/tenure/pkg/timers/internal/writeback"
)

// Group is what the timers, daemons and sources of one manager share. It is safe for concurrent use.
type Group struct {
	// cache identifies the manager, which may be wrapped. Holding it keeps its address from being reused.
	cache             cache.Cache
	budget            *reporter.Budget
	names, controlled sync.Map
	sharers           writeback.Sharers
}

// groups finds a Group by the address of their cache. A manager has no place to keep one, so this
// table does, without keeping the manager alive.
var groups = struct {
	sync.Mutex
	byCache map[uintptr]weak.Pointer[Group]
}{byCache: map[uintptr]weak.Pointer[Group]{}}

// Budget returns the group's budget for log lines and Events.
func (g *Group) Budget() *reporter.Budget { return g.budget }

// Sharers returns the count of the group's writers on each rate limit.
func (g *Group) Sharers() *writeback.Sharers { return &g.sharers }

// Claim records a name, and reports whether no other member has it.
func (g *Group) Claim(name string) bool {
	_, taken := g.names.LoadOrStore(name, true)
	return !taken
}

// MarkControlled records that the member of this name obeys the annotations.
func (g *Group) MarkControlled(name string) { g.controlled.Store(name, true) }

// IsControlled reports whether a member of this name does.
func (g *Group) IsControlled(name string) bool {
	_, ok := g.controlled.Load(name)
	return ok
}

// Of returns the group of the manager that has this cache. The group lasts while a caller holds it.
func Of(c cache.Cache) *Group {
	fresh := &Group{cache: c, budget: reporter.NewBudget()}
	address, ok := addressOf(reflect.ValueOf(c))
	if !ok {
		return fresh
	}

	groups.Lock()
	defer groups.Unlock()
	if known := groups.byCache[address].Value(); known != nil {
		return known
	}
	groups.byCache[address] = weak.Make(fresh)
	runtime.AddCleanup(fresh, forget, address)
	return fresh
}

func forget(address uintptr) {
	groups.Lock()
	defer groups.Unlock()
	if groups.byCache[address].Value() == nil {
		delete(groups.byCache, address)
	}
}

// addressOf returns the address of a cache, or of the first one that a struct wraps.
func addressOf(c reflect.Value) (uintptr, bool) {
	switch c.Kind() {
	case reflect.Pointer:
		return c.Pointer(), !c.IsNil()
	case reflect.Interface:
		return addressOf(c.Elem())
	case reflect.Struct:
		for _, field := range c.Fields() {
			if field.Type().Implements(reflect.TypeFor[cache.Cache]()) {
				return addressOf(field)
			}
		}
	}
	return 0, false
}
