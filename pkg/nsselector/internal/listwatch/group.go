package listwatch

import (
	"context"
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
	Client  *Client
	Example client.Object
	// Namespace is empty for the whole cluster.
	Namespace string
	Scope     Scope
	Sink      Sink
	// Transform, if set, is applied to each object of a list as it arrives. The Sink transforms those of events.
	Transform func(client.Object) (client.Object, error)

	// Urgent puts its requests before those of other ListWatchers.
	Urgent bool
	// ListOnce ends Run after the first list that is stored.
	ListOnce bool
	// Plan, if set, is called before each list.
	Plan func() Plan
	// AfterRefusal, if set, is called after a 403, and the retry waits for it to return. So a permission
	// that is not needed does not fill an audit log.
	AfterRefusal func(context.Context)
	// MustWatch makes a refused watch a failure. Otherwise a kind that may only be listed is listed again and again.
	MustWatch bool
	// OnError, if set, is the adopter's handler for failed lists and watches.
	OnError toolscache.WatchErrorHandlerWithContext
}

// Prepare returns what a list would hold of the object: the result of Transform, or a [Broken].
func (c *Config) Prepare(obj client.Object) client.Object {
	if c.Transform == nil || FirstError(obj) != nil {
		return obj
	}
	namespace, name := obj.GetNamespace(), obj.GetName()
	transformed, err := c.Transform(obj)
	if err != nil {
		return newBroken(namespace, name, "", err)
	}
	return transformed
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

// Sink receives what a ListWatcher learns. Only Report may be called beside another method. It is given
// no [Broken] unless the ListWatcher has a Plan.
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
