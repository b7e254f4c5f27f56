package nsselector

import (
	"context"
	"errors"
	"reflect"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// versionFloors remembers the version of the latest consistent list of each kind.
//
// A consistent list takes about 100 ms on a busy server, which waits for etcd to confirm that its
// cache is current. A list that was already waiting for its turn when that one was sent is just as
// fresh if it asks for that version or a newer one, which the server can answer at once.
type versionFloors struct {
	mu     sync.Mutex
	latest map[listedKind]versionFloor
}

// listedKind needs both fields, because a typed object does not carry its kind.
type listedKind struct {
	goType reflect.Type
	gvk    schema.GroupVersionKind
}

type versionFloor struct {
	sentAt  time.Time
	version string
}

// since returns a floor that includes every write before wantedAt, if one is known.
func (v *versionFloors) since(kind listedKind, wantedAt time.Time) (versionFloor, bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	floor := v.latest[kind]
	return floor, floor.version != "" && floor.sentAt.After(wantedAt)
}

func (v *versionFloors) raise(kind listedKind, floor versionFloor) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.latest == nil {
		v.latest = map[listedKind]versionFloor{}
	}
	if floor.sentAt.After(v.latest[kind].sentAt) {
		v.latest[kind] = floor
	}
}

// listFresh returns a page of a list that shows every write before wantedAt, whatever version opts
// would accept. A Reflector's first list accepts any, so a server that lags could bring deleted objects back.
// It calls onTurn when it has passed the gate. The list shows at least the writes before asOf.
func (f *feed) listFresh(
	ctx context.Context, opts metav1.ListOptions, wantedAt time.Time, onTurn func(),
) (list client.ObjectList, asOf time.Time, err error) {
	kind := listedKind{reflect.TypeOf(f.example), f.example.GetObjectKind().GroupVersionKind()}
	opts.ResourceVersion, opts.ResourceVersionMatch = "", ""
	err = f.api.gate.do(ctx, func(ctx context.Context) error {
		onTurn()
		if notBefore := f.notBefore.Load(); notBefore != nil && notBefore.After(wantedAt) {
			wantedAt = *notBefore
		}
		asOf = time.Now()
		if floor, ok := f.api.floors.since(kind, wantedAt); ok && opts.Continue == "" {
			// With a limit, older servers would read etcd instead of their cache.
			opts.ResourceVersion, opts.ResourceVersionMatch, opts.Limit = floor.version, metav1.ResourceVersionMatchNotOlderThan, 0
			asOf = floor.sentAt
		}
		var request *client.ListOptions
		if list, request, err = f.request(opts); err != nil {
			return err
		}
		if err := f.client.List(ctx, list, request); err != nil {
			return err
		}
		if opts.ResourceVersion == "" && opts.Continue == "" {
			f.api.floors.raise(kind, versionFloor{asOf, list.GetResourceVersion()})
		}
		return nil
	})
	return list, asOf, err
}

var errOutdatedList = errors.New("the list was sent before the term began")

// outdateLists makes checkList fail for a list that is already under way. Call it only before the
// first list is stored, and under the lock with which the sink stores it.
func (f *feed) outdateLists() { f.notBefore.Store(new(time.Now())) }

// checkList says whether the sink may store the latest list.
func (f *feed) checkList() error {
	if notBefore := f.notBefore.Load(); notBefore != nil && f.listedAsOf.Load().Before(*notBefore) {
		return errOutdatedList
	}
	return nil
}
