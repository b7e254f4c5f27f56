package nsselector

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	logf "sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/tenure-operator/tenure/internal/usercode"
	"github.com/tenure-operator/tenure/pkg/nsselector/internal/membership"
)

// State is the state of a namespace.
type State string

const (
	// StateSyncing means that the first list of some kind is under way. Reads of that kind wait.
	StateSyncing State = "Syncing"
	// StateActive means that the namespace is selected and all its watches work.
	StateActive State = "Active"
	// StateDraining means that the namespace is Terminating or deselected, and still watched.
	StateDraining State = "Draining"
	// StateDormant means that the namespace is deselected, and watched only so that its objects can be finalized when they are deleted.
	StateDormant State = "Dormant"
	// StateDegraded means that something fails in the namespace, and is being retried.
	StateDegraded State = "Degraded"
	// StateDropped means that the namespace is no longer watched. Only [Selector.Source] shows it.
	StateDropped State = "Dropped"
)

// Reason says why a namespace is in its state.
type Reason string

const (
	// ReasonSelected is for Syncing and Active.
	ReasonSelected Reason = "Selected"
	// ReasonTerminating is for Draining: the namespace is being deleted.
	ReasonTerminating Reason = "Terminating"
	// ReasonDeselected is for Draining, Dormant and Dropped: the namespace no longer matches.
	ReasonDeselected Reason = "Deselected"
	// ReasonDeleted is for Dropped: the namespace is gone.
	ReasonDeleted Reason = "Deleted"
	// ReasonMoved is for Dropped: the namespace's shard has left this replica. See [Options.FollowShards].
	ReasonMoved Reason = "Moved"
	// ReasonEmpty is for Dropped: all namespaces are selected, Namespaces cannot be listed, and this
	// one has no cached object left. It returns with its next object.
	ReasonEmpty Reason = "Empty"
	// ReasonForbidden is for Degraded: some kind has never been allowed here.
	ReasonForbidden Reason = "Forbidden"
	// ReasonAccessLost is for Degraded: permissions were withdrawn, so finalizers cannot be removed.
	ReasonAccessLost Reason = "AccessLost"
	// ReasonUnavailable is for Degraded: requests fail for another cause, or get no answer.
	ReasonUnavailable Reason = "Unavailable"
	// ReasonUnguarded is for Degraded: the guard cannot pin or release the RoleBinding.
	ReasonUnguarded Reason = "Unguarded"
)

// Status is a snapshot of a [Selector].
type Status struct {
	// Namespaces are those watched, sorted by name.
	Namespaces []NamespaceStatus
	// LastError is what now fails beyond any one namespace: the watch of Namespaces, the
	// record, or a limit on the number of namespaces.
	LastError error
}

// NamespaceStatus is a snapshot of one namespace.
type NamespaceStatus struct {
	Name string
	// UID is empty if Namespaces cannot be listed.
	UID    types.UID
	State  State
	Reason Reason
	// Since is when State, Reason or Selected last changed.
	Since time.Time
	// Selected is what [Selector.Selected] returns.
	Selected bool
	// DrainingSince is when this process saw the namespace begin to leave, also if it is now
	// Degraded. It is zero if the namespace is not leaving, or is dormant.
	DrainingSince time.Time
	// Holders are the first 20 objects whose finalizers keep a namespace that is leaving or dormant, sorted.
	Holders []Holder
	// HolderCount counts them all.
	HolderCount int
	// LastError says, while Degraded, what fails and what to do.
	LastError error
}

// Holder is an object that keeps a namespace from leaving.
type Holder struct {
	Kind      schema.GroupKind
	Name      string
	Finalizer string
}

func statusOf(inner membership.Status) NamespaceStatus {
	status := NamespaceStatus{
		Name: inner.Name, UID: inner.UID, State: State(inner.State), Reason: Reason(inner.Reason), Since: inner.Since,
		Selected: inner.Selected, DrainingSince: inner.DrainingSince, HolderCount: inner.HolderCount, LastError: inner.Err,
	}
	for _, holder := range inner.Holders {
		status.Holders = append(status.Holders, Holder(holder))
	}
	return status
}

// Status returns a snapshot.
func (s *Selector) Status() Status {
	namespaces, failures := s.set.Statuses()
	slices.SortFunc(namespaces, func(a, b membership.Status) int { return strings.Compare(a.Name, b.Name) })
	status := Status{LastError: errors.Join(failures...)}
	for _, namespace := range namespaces {
		status.Namespaces = append(status.Namespaces, statusOf(namespace))
	}
	return status
}

// Source returns a source for a controller. It calls toRequests with each namespace that is watched
// when the controller starts, and then whenever one's State, Reason or Selected changes. The calls
// come in order, one at a time. One in which a read fails for a namespace's sake is made again once that can succeed.
// A nil toRequests gives one request whose Name is the namespace's.
func (s *Selector) Source(toRequests func(context.Context, NamespaceStatus) []reconcile.Request) source.Source {
	if toRequests == nil {
		toRequests = func(_ context.Context, status NamespaceStatus) []reconcile.Request {
			return []reconcile.Request{{NamespacedName: types.NamespacedName{Name: status.Name}}}
		}
	}
	return source.Func(func(ctx context.Context, queue workqueue.TypedRateLimitingInterface[reconcile.Request]) error {
		handler := s.redelivery.Wrap(toolscache.ResourceEventHandlerFuncs{AddFunc: func(event any) {
			status := event.(*statusEvent).status
			requests, err := usercode.Get(func() ([]reconcile.Request, error) { return toRequests(ctx, statusOf(status)), nil })
			if err != nil {
				s.metrics.counter(operationCallback)()
				logf.FromContext(ctx).Error(err, "Mapping a namespace to requests failed", "namespace", status.Name)
			}
			for _, request := range requests {
				queue.Add(request)
			}
		}})
		context.AfterFunc(ctx, handler.Remove)
		s.set.Subscribe(ctx, func(status membership.Status) {
			handler.OnAdd(&statusEvent{metav1.ObjectMeta{Name: status.Name}, status}, false)
		})
		return nil
	})
}

// statusEvent is a status in the form of an object, so that it is delivered again as an object's event is.
type statusEvent struct {
	metav1.ObjectMeta
	status membership.Status
}
