package listwatch

import (
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/fields"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/logqueue"
)

// Group is what the watches of one Selector share: its log, its goroutines, and the bounds on its requests.
type Group struct {
	Log *logqueue.Logger
	tasks

	syncTimeout time.Duration
	connecting  prioritySemaphore
	retries     *pacer
	refusals    refusals
	// answers counts the replies to requests that are not urgent. While it grows, the queues are moving.
	answers atomic.Int64
	// rewoundAt is when a ListWatcher last saw the server's versions go back.
	rewoundAt atomic.Pointer[time.Time]

	mu    sync.Mutex
	kinds map[kindID]*kind
}

// NewGroup returns a Group. syncTimeout is how long a first list may take before that is reported.
func NewGroup(syncTimeout time.Duration) *Group {
	return &Group{
		Log:         &logqueue.Logger{},
		syncTimeout: syncTimeout,
		connecting:  prioritySemaphore{size: maxConnecting},
		retries:     newPacer(),
		refusals:    refusals{pacer: newPacer(), namespaces: map[string]*refusedNamespace{}},
		kinds:       map[kindID]*kind{},
	}
}

// Config says what one ListWatcher watches.
type Config struct {
	// Client must send its requests through [Wrap].
	Client  client.WithWatch
	Example client.Object
	// Namespace is empty for the whole cluster.
	Namespace string
	Scope     Scope
	Sink      Sink

	// Urgent puts its requests before those of other ListWatchers.
	Urgent bool
	// ListOnce ends Run after the first list that is stored.
	ListOnce bool
	// Plan, if set, is called before each list.
	Plan func() Plan
	// Optional, if set, is asked after a 403. While it returns true the retry waits, for up to five
	// minutes, so that a permission which is not needed does not fill an audit log.
	Optional func() bool
	// OnError, if set, is the adopter's handler for failed lists and watches.
	OnError toolscache.WatchErrorHandlerWithContext
}

// Scope narrows a list or a watch.
type Scope struct {
	Labels, Fields string
	NoBookmarks    bool
}

// Named returns the Scope of one object.
func Named(name string) Scope {
	return Scope{Fields: fields.OneTermEqualSelector("metadata.name", name).String()}
}

// Sink receives what a ListWatcher learns. Only Report may be called beside another method.
type Sink interface {
	// Replace gets each list. If rewound is true the server's versions have gone back, so objects
	// with equal resourceVersions may differ.
	Replace(objects []client.Object, rewound bool) error
	Put(obj client.Object) error
	Remove(obj client.Object) error
	// Report gets each failure, and nil whenever a watch has opened.
	Report(err error)
}

// Single is the Sink of a ListWatcher whose Scope is one name.
type Single[T client.Object] struct {
	// OnChange gets the object, or the zero T if there is none.
	OnChange func(T)
	OnReport func(error)
}

// Report implements Sink.
func (s Single[T]) Report(err error) { s.OnReport(err) }

// Put implements Sink.
func (s Single[T]) Put(obj client.Object) error {
	s.OnChange(obj.(T))
	return nil
}

// Remove implements Sink.
func (s Single[T]) Remove(client.Object) error {
	var none T
	s.OnChange(none)
	return nil
}

// Replace implements Sink.
func (s Single[T]) Replace(objects []client.Object, _ bool) error {
	if len(objects) == 0 {
		return s.Remove(nil)
	}
	return s.Put(objects[0])
}
