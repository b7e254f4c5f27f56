package timers

import (
	"reflect"
	"runtime"
	"sync"
	"weak"

	"sigs.k8s.io/controller-runtime/pkg/cache"

	"github.com/tenure-operator/tenure/pkg/timers/internal/reporter"
)

// siblings is what the timers, daemons and sources of one manager share.
type siblings struct {
	// cache identifies the manager, which may be wrapped. Holding it keeps its address from being reused.
	cache  cache.Cache
	budget *reporter.Budget
	names  sync.Map
}

// allSiblings finds siblings by the address of their cache. A manager has no place to keep them, so this
// table does, without keeping the manager alive.
var allSiblings = struct {
	sync.Mutex
	byCache map[uintptr]weak.Pointer[siblings]
}{byCache: map[uintptr]weak.Pointer[siblings]{}}

func siblingsOf(c cache.Cache) *siblings {
	fresh := &siblings{cache: c, budget: reporter.NewBudget()}
	address, ok := addressOf(reflect.ValueOf(c))
	if !ok {
		return fresh
	}

	allSiblings.Lock()
	defer allSiblings.Unlock()
	if known := allSiblings.byCache[address].Value(); known != nil {
		return known
	}
	allSiblings.byCache[address] = weak.Make(fresh)
	runtime.AddCleanup(fresh, forgetSiblings, address)
	return fresh
}

func forgetSiblings(address uintptr) {
	allSiblings.Lock()
	defer allSiblings.Unlock()
	if allSiblings.byCache[address].Value() == nil {
		delete(allSiblings.byCache, address)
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
