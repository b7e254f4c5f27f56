package gate

import (
	"context"
	"reflect"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"
)

// trackedInformer has fixed objects, and one handler to which the test sends events.
type trackedInformer struct {
	cache.Informer
	feeds   feedSet
	objects []client.Object
	handler toolscache.ResourceEventHandler
}

func (i *trackedInformer) AddEventHandlerWithOptions(h toolscache.ResourceEventHandler, _ toolscache.HandlerOptions) (toolscache.ResourceEventHandlerRegistration, error) {
	i.handler, _ = i.feeds.follow(h, func() []client.Object { return i.objects })
	return nil, nil
}

func TestAnAnnouncementChangesNothingThatIsRemembered(t *testing.T) {
	withShardZero(t, func(f fixture) {
		accepted, rejected, mapped := inShard(1, 0), inShard(1, 1), inShard(1, 2)
		informer := &trackedInformer{}
		for _, req := range []reconcile.Request{accepted, rejected, mapped} {
			informer.objects = append(informer.objects, &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Name: req.Name}})
		}
		feed := informer.feeds.newFeed()
		feed.keyObserver = f.shardFilter
		feed.bind(reflect.ValueOf(f.queue))
		feed.beginTerm(make(chan struct{}))
		own := &source.Informer{Informer: informer, Handler: &handler.EnqueueRequestForObject{}, Predicates: []predicate.Predicate{
			predicate.NewPredicateFuncs(func(obj client.Object) bool { return obj.GetName() == accepted.Name }),
		}}
		f.Expect(own.Start(context.Background(), f.queue)).To(Succeed())

		f.queue.Add(mapped) // by the handler of a kind that has synced first
		for _, obj := range informer.objects {
			informer.handler.OnAdd(obj, true)
		}
		for range 2 {
			time.Sleep(recently)
			fill := f.beginFill([]int{1})
			f.Expect(feed.announceKeys(fill.matches, false)).To(Succeed())
			f.Expect(fill.end()).To(ConsistOf(accepted, mapped))
		}
		f.Expect(f.gainShardOne()).To(ConsistOf(mapped))
	})
}
