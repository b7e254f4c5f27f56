package nsselector

import (
	"context"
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

// since returns a version that includes every write before wantedAt, or "" if none is known.
func (v *versionFloors) since(kind listedKind, wantedAt time.Time) string {
	v.mu.Lock()
	defer v.mu.Unlock()
	if floor := v.latest[kind]; floor.sentAt.After(wantedAt) {
		return floor.version
	}
	return ""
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

// listFresh returns a page of a list that shows every write before the call, whatever version opts
// would accept. A Reflector's first list accepts any, so a server that lags could bring deleted objects back.
func (f *feed) listFresh(ctx context.Context, opts metav1.ListOptions) (list client.ObjectList, err error) {
	kind, wantedAt := listedKind{reflect.TypeOf(f.example), f.example.GetObjectKind().GroupVersionKind()}, time.Now()
	opts.ResourceVersion, opts.ResourceVersionMatch = "", ""
	err = f.api.gate.do(ctx, func(ctx context.Context) error {
		f.asking()
		if floor := f.api.floors.since(kind, wantedAt); floor != "" && opts.Continue == "" {
			// With a limit, older servers would read etcd instead of their cache.
			opts.ResourceVersion, opts.ResourceVersionMatch, opts.Limit = floor, metav1.ResourceVersionMatchNotOlderThan, 0
		}
		var request *client.ListOptions
		if list, request, err = f.request(opts); err != nil {
			return err
		}
		sentAt := time.Now()
		if err := f.client.List(ctx, list, request); err != nil {
			return err
		}
		if opts.ResourceVersion == "" && opts.Continue == "" {
			f.api.floors.raise(kind, versionFloor{sentAt, list.GetResourceVersion()})
		}
		return nil
	})
	return list, err
}
