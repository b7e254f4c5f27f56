package catchup

import (
	"context"
	"sync"

	"github.com/tenure-operator/tenure/internal/usercode"
)

// listsOfOneView is more than one, so that a lost request does not hold up every other wait.
const listsOfOneView = 2

// sharedLists lets waits that overlap use each other's lists. Shards arrive in as many waits as their
// last owner took steps to drain them, and each would otherwise list the whole cache.
type sharedLists struct {
	mu sync.Mutex
	// begun counts lists, and so numbers them.
	begun listNumber
	views map[View]*viewLists
}

type listNumber uint64

// viewLists lasts while any wait has its view.
type viewLists struct {
	view  View
	turns chan struct{}

	// The lock of sharedLists guards these. newest has the highest number of the lists that have succeeded.
	waits  int
	newest *listing
	number listNumber
}

// join begins a wait for the views. Call leave when that is over.
func (s *sharedLists) join(views []View) (joined []*viewLists, leave func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.views == nil {
		s.views = map[View]*viewLists{}
	}
	for _, v := range views {
		if s.views[v] == nil {
			s.views[v] = &viewLists{view: v, turns: make(chan struct{}, listsOfOneView)}
		}
		s.views[v].waits++
		joined = append(joined, s.views[v])
	}
	return joined, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		for _, lists := range joined {
			if lists.waits--; lists.waits == 0 {
				delete(s.views, lists.view)
			}
		}
	}
}

// last returns a number that only lists which begin later exceed.
func (s *sharedLists) last() listNumber {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.begun
}

// list finds or makes a list whose number is above after.
func (s *sharedLists) list(ctx context.Context, lists *viewLists, after listNumber) listResult {
	v := lists.view
	select {
	case lists.turns <- struct{}{}:
		defer func() { <-lists.turns }()
	case <-ctx.Done():
		return listResult{view: v, err: context.Cause(ctx), noRequest: true}
	}
	s.mu.Lock()
	if lists.number > after {
		defer s.mu.Unlock()
		return listResult{view: v, listing: new(*lists.newest), noRequest: true}
	}
	s.begun++
	number := s.begun
	s.mu.Unlock()

	listed, err := usercode.Get(func() (*listing, error) { return listView(ctx, v) })
	s.mu.Lock()
	defer s.mu.Unlock()
	if err == nil && number > lists.number {
		lists.newest, lists.number = new(*listed), number // a copy, since shownBy changes it
	}
	return listResult{view: v, listing: listed, err: err}
}
