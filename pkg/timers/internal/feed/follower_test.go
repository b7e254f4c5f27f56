package feed

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

var errMissing = errors.New("no such kind")

// fake is a cache, its informer and a handler.
type fake struct {
	cache.Cache
	cache.Informer
	Handler
	missing, stopped atomic.Bool
	handlers, stops  atomic.Int32
}

func (f *fake) GetInformer(context.Context, client.Object, ...cache.InformerGetOption) (cache.Informer, error) {
	if f.missing.Load() {
		return nil, errMissing
	}
	f.stopped.Store(false)
	return f, nil
}

func (f *fake) AddEventHandlerWithOptions(toolscache.ResourceEventHandler, toolscache.HandlerOptions) (toolscache.ResourceEventHandlerRegistration, error) {
	f.handlers.Add(1)
	return nil, nil
}

func (f *fake) RemoveEventHandler(toolscache.ResourceEventHandlerRegistration) error {
	f.handlers.Add(-1)
	return nil
}

func (f *fake) HasSynced() bool         { return true }
func (f *fake) IsStopped() bool         { return f.stopped.Load() }
func (f *fake) OnInformerStopped(error) { f.stops.Add(1) }
func (f *fake) OnPoll()                 {}

func TestAFollowerWaitsForTheKindAndReplacesAStoppedInformer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, f := NewWithT(t), &fake{}
		f.missing.Store(true)
		source := (&standby{informers: f}).view()
		follower := source.NewFollower(f)
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		returned := make(chan func(), 1)
		go func() { returned <- follower.Run(ctx) }()
		time.Sleep(time.Minute)
		g.Expect(source.Err()).To(MatchError(errMissing))
		g.Expect(follower.HasSynced()).To(BeFalse())

		f.missing.Store(false)
		time.Sleep(time.Minute)
		g.Expect(source.Err()).To(Succeed())
		f.stopped.Store(true)
		time.Sleep(time.Minute)
		g.Expect(f.stops.Load()).To(BeEquivalentTo(1))
		g.Expect(follower.HasSynced()).To(BeTrue())

		cancel()
		remove := <-returned
		g.Expect(f.handlers.Load()).To(BeEquivalentTo(1))
		remove()
		g.Expect(f.handlers.Load()).To(BeZero())
	})
}

func TestAnUnknownCacheMayFilter(t *testing.T) {
	NewWithT(t).Expect(mayFilter(&fake{}, corev1.SchemeGroupVersion.WithKind("Pod"))).To(BeTrue())
}
