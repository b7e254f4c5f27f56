package timerstest

import (
	"context"
	"encoding/json"
	"errors"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"

	"github.com/tenure-operator/tenure/internal/kinds"
)

// listWatcher feeds an informer from the fake client. That cannot resume a watch from a version, so the
// watch is opened before the list.
type listWatcher struct {
	client client.WithWatch
	like   client.Object
	opened watch.Interface
}

// IsWatchListSemanticsUnSupported tells client-go that there are no streaming lists.
func (*listWatcher) IsWatchListSemanticsUnSupported() bool { return true }

func (l *listWatcher) List(metav1.ListOptions) (runtime.Object, error) {
	list, err := kinds.EmptyList(l.client.Scheme(), l.like)
	if err != nil {
		return nil, err
	}
	events, err := l.client.Watch(context.Background(), list)
	if err != nil {
		return nil, err
	}
	if err := l.client.List(context.Background(), list); err != nil {
		events.Stop()
		return nil, err
	}
	l.opened = events
	return list, nil
}

func (l *listWatcher) Watch(metav1.ListOptions) (watch.Interface, error) {
	events := l.opened
	l.opened = nil
	if events == nil {
		return nil, errors.New("the fake client cannot resume a watch")
	}
	return drainedWatch{watch.Filter(events, l.convert)}, nil
}

// drainedWatch takes the events that are under way at a stop. The goroutine of watch.Filter would wait
// for ever to send them, which fails a test in a synctest bubble.
type drainedWatch struct{ watch.Interface }

func (w drainedWatch) Stop() {
	w.Interface.Stop()
	for open := true; open; {
		_, open = <-w.ResultChan()
	}
}

// convert represents an event's object as the informer does. The fake client sends it as it has stored it.
func (l *listWatcher) convert(event watch.Event) (watch.Event, bool) {
	gvk, err := apiutil.GVKForObject(l.like, l.client.Scheme())
	if err != nil {
		return event, true
	}
	stored := event.Object.DeepCopyObject()
	stored.GetObjectKind().SetGroupVersionKind(gvk)
	converted := kinds.Empty(l.like)
	data, err := json.Marshal(stored)
	if err == nil && json.Unmarshal(data, converted) == nil { // otherwise the informer reports the wrong type
		converted.GetObjectKind().SetGroupVersionKind(l.like.GetObjectKind().GroupVersionKind())
		event.Object = converted
	}
	return event, true
}
