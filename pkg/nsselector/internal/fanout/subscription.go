package fanout

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/versions"
	"github.com/tenure-operator/tenure/pkg/nsselector/internal/listwatch"
)

// state is how a Subscription gets its objects.
type state uint8

const (
	// waiting gets none. It is in the queue, or the Stream is listing.
	waiting state = iota
	// joining has a job that lists it, and its events are set aside.
	joining
	// attached gets the Stream's events.
	attached
	// separate has a job that lists and watches it.
	separate
	stopped
)

// Subscription fills one namespace's sink. It is an nscache.Source.
type Subscription struct {
	stream    *Stream
	namespace string
	sink      listwatch.Sink
	// delivery keeps the calls of the sink apart.
	delivery sync.Mutex

	// Stream.mu guards the rest.
	state state
	// needs is the number of the RequireFresh call that its first list must follow. shows is the number
	// of the one that its latest list did follow.
	needs, shows uint32
	job          *job
	// floor is a version that the sink has reached. Events up to it are skipped.
	floor string
	// failure is that of its own last list. It is then listed alone, so that it fails alone.
	failure error
}

// job is a ListWatcher that works for some Subscriptions, for as long as they point to it.
type job struct {
	watcher *listwatch.ListWatcher
	cancel  context.CancelCauseFunc
	members map[string]*Subscription // never changes
	// missed has the last event for each name, by namespace, since the list was planned. Stream.mu guards it.
	missed map[string]map[string]event
}

// Subscribe returns a Subscription that does nothing until Start is called.
func (s *Stream) Subscribe(namespace string, sink listwatch.Sink) *Subscription {
	return &Subscription{stream: s, namespace: namespace, sink: sink}
}

// Start begins to fill the sink, under the Stream's context. The namespace must have no other Subscription.
func (sub *Subscription) Start(context.Context) {
	s := sub.stream
	s.mu.Lock()
	defer s.mu.Unlock()
	s.subscriptions[sub.namespace], sub.needs = sub, s.demanded
	s.enqueueLocked(sub)
	if s.failure != nil {
		s.config.Group.Go(sub.report)
	}
}

// Stop ends the Subscription. The sink must ignore a call that is under way. empty is whether it has no objects.
func (sub *Subscription) Stop(empty bool) {
	s := sub.stream
	s.mu.Lock()
	defer s.mu.Unlock()
	mayHaveObjects := !empty || sub.state != attached || s.busy == sub || s.phase != following
	sub.detachLocked()
	sub.state = stopped
	delete(s.subscriptions, sub.namespace)
	switch {
	case sub.namespace == Rest:
		s.unstored = nil
	case mayHaveObjects && s.unstored != nil && s.ctx.Err() == nil:
		// Every object must be served, so a namespace that was taken for empty has to come back.
		s.unstored.Insert(sub.namespace)
		s.config.Group.Go(func() { s.config.Directory.Discover(sub.namespace) })
	}
}

func (sub *Subscription) detachLocked() {
	if sub.job != nil && len(sub.job.members) == 1 {
		sub.job.cancel(errSuperseded)
	}
	sub.floor = sub.versionLocked()
	sub.state, sub.job = waiting, nil
}

// fill stores a list of the namespace and attaches it, unless by is no longer its job. by is nil for
// the Stream's own list. shows is how many calls of RequireFresh came before the list.
func (sub *Subscription) fill(by *job, list listwatch.Listing, shows uint32) error {
	sub.delivery.Lock()
	defer sub.delivery.Unlock()
	return sub.fillDelivering(by, list, shows)
}

func (sub *Subscription) fillDelivering(by *job, list listwatch.Listing, shows uint32) error {
	s := sub.stream
	s.mu.Lock()
	current := sub.state != stopped && sub.job == by
	if current {
		sub.shows = shows
	}
	var floor string // The watch begins after the Stream's own list, so none of its events is older.
	var late []client.Object
	if current && by != nil {
		list.Objects, late = merge(list, by.missed[sub.namespace])
		floor = list.Version
	}
	s.mu.Unlock()
	if !current {
		return nil
	}

	for _, obj := range late {
		list.Objects = append(list.Objects, s.config.Watch.Prepare(obj))
	}
	err := listwatch.FirstError(list.Objects...)
	if err == nil {
		err = sub.sink.Replace(list.Objects, list.Rewound)
	}

	s.mu.Lock()
	switch {
	case sub.state == stopped, sub.job != by, s.phase == fallenBack:
	case err == nil:
		sub.state, sub.job, sub.floor, sub.failure = attached, nil, floor, nil
		s.unstored.Delete(sub.namespace)
	case by == nil || len(by.members) > 1:
		if !errors.Is(err, listwatch.ErrOutdatedList) {
			sub.failure = err
		}
		sub.requeueLocked()
	}
	s.mu.Unlock()
	sub.reportDelivering()
	return err
}

// failDelivering follows an event that the sink cannot be given. The namespace is listed alone until that works.
func (sub *Subscription) failDelivering(err error) {
	sub.stream.mu.Lock()
	if sub.state == attached {
		sub.failure = err
		sub.requeueLocked()
	}
	sub.stream.mu.Unlock()
	sub.reportDelivering()
}

func (sub *Subscription) requeueLocked() {
	sub.detachLocked()
	sub.stream.noteUnstoredLocked(sub.namespace)
	sub.stream.enqueueLocked(sub)
}

// merge returns the list's objects that no newer event has replaced, and the objects of those events.
func merge(list listwatch.Listing, missed map[string]event) (kept, late []client.Object) {
	isNewer := func(e event) bool { return versions.IsOlder(list.Version, e.version) }
	kept = slices.DeleteFunc(list.Objects, func(obj client.Object) bool { return isNewer(missed[obj.GetName()]) })
	for _, e := range missed {
		if isNewer(e) && !e.deleted {
			late = append(late, e.object)
		}
	}
	return kept, late
}

// fillIfEmptyDelivering attaches a Subscription that needs no list.
func (sub *Subscription) fillIfEmptyDelivering() {
	s := sub.stream
	s.mu.Lock()
	empty := sub.state == waiting && s.isKnownEmptyLocked(sub.namespace)
	s.mu.Unlock()
	if empty {
		// The Stream's view covers such a namespace, so it is as fresh as any term needs.
		_ = sub.fillDelivering(nil, listwatch.Listing{}, ^uint32(0)) // There is no object that could fail.
	}
}

// report tells the sink what fails now, if anything.
func (sub *Subscription) report() {
	sub.delivery.Lock()
	defer sub.delivery.Unlock()
	sub.reportDelivering()
}

func (sub *Subscription) reportDelivering() {
	s := sub.stream
	s.mu.Lock()
	state, err := sub.state, cmp.Or(sub.failure, s.failure)
	s.mu.Unlock()
	// Success is reported only once the sink has contents. A separate watch reports for itself.
	if state == attached || err != nil && (state == waiting || state == joining) {
		sub.sink.Report(err)
	}
}

// IsAttached reports whether the Stream's watch feeds the sink.
func (sub *Subscription) IsAttached() bool {
	sub.stream.mu.Lock()
	defer sub.stream.mu.Unlock()
	return sub.state == attached
}

// Watcher returns nil unless the namespace has a watch of its own.
func (sub *Subscription) Watcher() *listwatch.ListWatcher {
	sub.stream.mu.Lock()
	defer sub.stream.mu.Unlock()
	if sub.state != separate {
		return nil
	}
	return sub.job.watcher
}

// IsOpen reports whether the namespace has an open watch of its own.
func (sub *Subscription) IsOpen() bool {
	own := sub.Watcher()
	return own != nil && own.IsOpen()
}

// Version is one that the sink has reached, or empty.
func (sub *Subscription) Version() string {
	sub.stream.mu.Lock()
	defer sub.stream.mu.Unlock()
	return sub.versionLocked()
}

func (sub *Subscription) versionLocked() string {
	switch sub.state {
	case attached:
		return newer(sub.floor, sub.stream.versionLocked())
	case separate:
		return sub.job.watcher.Version()
	default:
		return sub.floor
	}
}

// OutdateLists makes CheckList fail for a list that may lack a write before the last RequireFresh.
func (sub *Subscription) OutdateLists() {
	sub.stream.mu.Lock()
	defer sub.stream.mu.Unlock()
	sub.needs = sub.stream.demanded
	if sub.state == separate {
		sub.job.watcher.OutdateLists()
	}
}

// CheckList says whether the sink may store the list that it is given.
func (sub *Subscription) CheckList() error {
	sub.stream.mu.Lock()
	defer sub.stream.mu.Unlock()
	switch {
	case sub.state == separate:
		return sub.job.watcher.CheckList()
	case sub.shows < sub.needs:
		return listwatch.ErrOutdatedList
	default:
		return nil
	}
}
