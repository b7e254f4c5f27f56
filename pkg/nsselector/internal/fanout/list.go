package fanout

import (
	"maps"

	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/pkg/nsselector/internal/listwatch"
)

// planList comes before each list that the Stream's watch begins from.
func (s *Stream) planList() listwatch.Plan {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.phase == fallenBack {
		return listwatch.Plan{VersionOnly: true, Store: func(listwatch.Listing) error { return nil }}
	}
	s.enterLocked(listing)
	members, shows := maps.Clone(s.subscriptions), s.demanded
	filter := &listFilter{members: members, keepsAll: members[Rest] != nil}
	return listwatch.Plan{Keep: filter.keep, VersionOnly: len(members) == 0, Store: func(list listwatch.Listing) error {
		return s.storeList(list, filter, shows)
	}}
}

func (s *Stream) storeList(list listwatch.Listing, filter *listFilter, shows uint32) error {
	s.mu.Lock()
	if filter.keepsAll && !s.listed && shows < s.demanded {
		s.mu.Unlock()
		// A term has begun without waiting for this first list, which is too old to say which namespaces are empty.
		return listwatch.ErrOutdatedList
	}
	s.listed, s.newest, s.confirmed, s.clusterSize = true, list.Version, shows, filter.seen
	s.mu.Unlock()

	members, objects := filter.members, byNamespace(list.Objects)
	rest := members[Rest]
	if filter.keepsAll {
		members = s.discoverAll(objects, rest)
	}
	for namespace, sub := range members {
		if namespace != Rest {
			_ = sub.fill(nil, listwatch.Listing{Objects: objects[namespace], Rewound: list.Rewound}, shows) // One that fails joins on its own.
		}
	}
	if rest != nil {
		_ = rest.fill(nil, listwatch.Listing{}, shows) // Likewise.
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	s.phase = following
	s.requeueLocked()
	return nil
}

// discoverAll has each namespace with objects subscribed, and returns all Subscriptions.
func (s *Stream) discoverAll(objects map[string][]client.Object, rest *Subscription) map[string]*Subscription {
	for namespace := range objects {
		s.config.Directory.Discover(namespace)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if rest.state != stopped {
		s.unstored = sets.New[string]()
		for namespace := range objects {
			if s.subscriptions[namespace] == nil {
				s.unstored.Insert(namespace)
			}
		}
	}
	return maps.Clone(s.subscriptions)
}

// listFilter keeps the objects of some namespaces, and counts all that a list has.
type listFilter struct {
	members  map[string]*Subscription
	keepsAll bool
	seen     int
}

func (f *listFilter) keep(namespace string) bool {
	f.seen++
	return f.keepsAll || f.members[namespace] != nil
}

func byNamespace(objects []client.Object) map[string][]client.Object {
	grouped := map[string][]client.Object{}
	for _, obj := range objects {
		grouped[obj.GetNamespace()] = append(grouped[obj.GetNamespace()], obj)
	}
	return grouped
}
