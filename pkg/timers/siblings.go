package timers

import (
	"net/http"
	"runtime"
	"strings"
	"sync"
	"weak"

	"github.com/tenure-operator/tenure/internal/inquiry"
	"github.com/tenure-operator/tenure/pkg/timers/internal/writeback"
)

// siblings is what the timers, daemons and sources of one manager share. It is safe for concurrent use.
type siblings struct {
	events     *eventBucket
	sharers    writeback.Sharers
	responders inquiry.Responders
	// names has the name of each, and controlled that of each one with Options.Controls.
	names, controlled sync.Map
}

// siblingsByClient maps a weak.Pointer[http.Client] to its *siblings. A manager has no place to keep them, and
// may be wrapped, but each makes an HTTP client of its own.
var siblingsByClient sync.Map

// siblingsOf returns those of the manager that has this client. They are forgotten along with it.
func siblingsOf(httpClient *http.Client) *siblings {
	fresh := &siblings{events: newEventBucket()}
	if httpClient == nil {
		return fresh
	}
	key := weak.Make(httpClient)
	found, known := siblingsByClient.LoadOrStore(key, fresh)
	if !known {
		runtime.AddCleanup(httpClient, func(key weak.Pointer[http.Client]) { siblingsByClient.Delete(key) }, key)
	}
	return found.(*siblings)
}

// add records a member, and reports whether no other has its name.
func (s *siblings) add(name string, controlled bool) (unique bool) {
	if controlled {
		s.controlled.Store(strings.ToLower(name), true)
	}
	_, taken := s.names.LoadOrStore(name, true)
	return !taken
}

func (s *siblings) isControlled(name string) bool {
	_, ok := s.controlled.Load(strings.ToLower(name))
	return ok
}
