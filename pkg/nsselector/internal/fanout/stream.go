package fanout

import (
	"context"
	"errors"
	"sync"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tenure-operator/tenure/internal/channels"
	"github.com/tenure-operator/tenure/internal/versions"
	"github.com/tenure-operator/tenure/pkg/nsselector/internal/listwatch"
)

// Rest stands for all namespaces that have no Subscription. While it is subscribed, the Stream has
// the [Directory] add each namespace in which it finds an object. Its own sink gets only empty lists,
// which say that all those namespaces have been added, and failures.
const Rest = ""

var errSuperseded = errors.New("the namespace is filled in another way now")

// Directory is what a Stream needs to serve [Rest]. It is called with no lock held.
type Directory interface {
	// Discover subscribes to the namespace, if it should be watched and is not.
	Discover(namespace string)
	// CannotListNamespaces reports whether Discover is the only way to learn of a namespace.
	CannotListNamespaces() bool
}

// Config says what a Stream watches.
type Config struct {
	// Watch is the pattern for all lists and watches. The Stream sets its Namespace and Sink.
	Watch listwatch.Config
	// Kind is for the log.
	Kind string
	// FallBack gives each namespace a watch of its own while the cluster-wide one is refused.
	FallBack  bool
	Directory Directory
	Group     *listwatch.Group
	// Joins paces the lists of joining namespaces. The Streams of one cache share it.
	Joins *rate.Limiter
}

// phase is what a Stream is doing.
type phase uint8

const (
	// listing is until a list of the cluster has been stored. Namespaces that subscribe wait.
	listing phase = iota
	// following is while events come, or the watch is being resumed. Namespaces may join.
	following
	// fallenBack is while each namespace has its own watch. The Stream only looks for a grant.
	fallenBack
)

// Stream is one cluster-wide watch. Its methods are safe for concurrent use, and only Run blocks.
type Stream struct {
	config  Config
	watcher *listwatch.ListWatcher
	wake    chan struct{} // for the goroutine that works off the queue

	// mu guards what follows, and the Subscriptions.
	mu      sync.Mutex
	ctx     context.Context // nil until Run
	phase   phase
	failure error
	refusal error // the last 403 that caused a fall-back
	// listed is whether the attached Subscriptions have the watcher's version.
	listed bool
	// jobs is the context of all joins and separate watches. It is replaced when the phase changes.
	jobs    context.Context
	endJobs context.CancelCauseFunc

	subscriptions map[string]*Subscription
	// queue has the Subscriptions that are waiting, and may have others, which are skipped.
	queue []*Subscription
	// busy is the Subscription that an event is on its way to.
	busy *Subscription

	// newest is the newest version of any event or list.
	newest string
	// demanded numbers the calls of RequireFresh. newest includes every write before call number confirmed.
	demanded, confirmed uint32
	// clusterSize is how many objects the last list of the cluster had.
	clusterSize int
	// unstored has the namespaces that may have objects which no attached Subscription has stored. Any other
	// namespace that subscribes is empty, and needs no list. It is nil unless Rest is subscribed.
	unstored sets.Set[string]
}

// New returns a Stream that does nothing until Run is called.
func New(config Config) *Stream {
	s := &Stream{config: config, wake: make(chan struct{}, 1), subscriptions: map[string]*Subscription{}}
	watch := config.Watch
	watch.Sink, watch.Plan = streamSink{s}, s.planList
	if config.FallBack {
		watch.MustWatch, watch.AfterRefusal, watch.OnError = true, s.awaitGrant, ignoringRefusals(watch.OnError)
	}
	s.watcher = config.Group.New(watch)
	return s
}

// Run lists and watches until ctx ends. Its first list serves the Subscriptions that have started. Call it once.
func (s *Stream) Run(ctx context.Context) {
	s.mu.Lock()
	s.ctx = ctx
	s.enterLocked(listing)
	s.mu.Unlock()
	s.config.Group.Go(func() { s.serveQueue(ctx) })
	s.watcher.Run(ctx)
}

// IsOpen reports whether the cluster-wide watch is open.
func (s *Stream) IsOpen() bool { return s.watcher.IsOpen() }

// Relist has the cluster listed again, for all Subscriptions.
func (s *Stream) Relist() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx != nil && s.phase != fallenBack {
		s.relistLocked()
	}
}

func (s *Stream) relistLocked() {
	s.enterLocked(listing)
	s.watcher.Relist()
}

// RequireFresh makes each Subscription that starts from now on show every write before this call.
// Otherwise it is only as new as the watch.
func (s *Stream) RequireFresh() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.demanded++
}

// Failure returns what fails with the cluster-wide watch. It is nil after a fall-back.
func (s *Stream) Failure() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.failure
}

// enterLocked ends all joins and separate watches. Their Subscriptions wait for the new phase to fill them.
func (s *Stream) enterLocked(next phase) {
	if s.endJobs != nil {
		s.endJobs(errSuperseded)
	}
	s.jobs, s.endJobs = context.WithCancelCause(s.ctx)
	for _, sub := range s.subscriptions {
		if sub.state != attached || next == fallenBack {
			sub.detachLocked()
		}
	}
	s.phase, s.unstored = next, nil
	s.listed = s.listed && next != fallenBack
	s.requeueLocked()
}

func (s *Stream) requeueLocked() {
	s.queue = nil
	if s.phase == listing {
		return
	}
	for _, sub := range s.subscriptions {
		if sub.state == waiting {
			s.enqueueLocked(sub)
		}
	}
}

func (s *Stream) enqueueLocked(sub *Subscription) {
	if s.phase != listing {
		s.queue = append(s.queue, sub)
		channels.Signal(s.wake)
	}
}

// isKnownEmptyLocked reports whether a namespace that is not attached has no objects at the watch's
// version, so that it needs no list.
func (s *Stream) isKnownEmptyLocked(namespace string) bool {
	return s.phase == following && s.unstored != nil && !s.unstored.Has(namespace)
}

func (s *Stream) noteUnstoredLocked(namespace string) {
	if s.unstored != nil {
		s.unstored.Insert(namespace)
	}
}

// newer returns the second version if the two cannot be ordered.
func newer(first, second string) string {
	if versions.IsOlder(second, first) {
		return first
	}
	return second
}
