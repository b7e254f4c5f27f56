package nsselector

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	. "github.com/onsi/gomega"
	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	apiwatch "k8s.io/apimachinery/pkg/watch"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// scriptedServer answers lists as it is told. Its watches close at once, or stay silent.
type scriptedServer struct {
	client.WithWatch
	list         func(context.Context) error
	closeWatches bool

	lists, synced, timeouts atomic.Int64
}

func (*scriptedServer) Scheme() *runtime.Scheme { return clientgoscheme.Scheme }

func (s *scriptedServer) List(ctx context.Context, _ client.ObjectList, _ ...client.ListOption) error {
	s.lists.Add(1)
	return s.list(ctx)
}

func (s *scriptedServer) Watch(context.Context, client.ObjectList, ...client.ListOption) (apiwatch.Interface, error) {
	if s.closeWatches {
		return apiwatch.NewEmptyWatch(), nil
	}
	return apiwatch.NewFake(), nil
}

// serve runs that many feeds for that long.
func (s *scriptedServer) serve(feeds int, length time.Duration) {
	ctx, cancel := context.WithTimeout(logr.NewContext(context.Background(), logr.Discard()), length)
	defer cancel()
	shared := &api{gate: newGate(), refused: rate.NewLimiter(refusedPerSecond, refusedPerSecond)}
	sink := single[*corev1.Pod]{set: func(*corev1.Pod) { s.synced.Add(1) }, health: func(err error) {
		if apierrors.IsTimeout(err) {
			s.timeouts.Add(1)
		}
	}}
	var running sync.WaitGroup
	for range feeds {
		running.Go(func() {
			(&feed{api: shared, client: s, example: &corev1.Pod{}, sink: sink, timeout: defaultSyncTimeout}).run(ctx)
		})
	}
	running.Wait()
}

func TestRetriesArePacedAlsoWhenTheServerAnswersAtOnce(t *testing.T) {
	refused := apierrors.NewForbidden(corev1.Resource("pods"), "", errors.New("no"))
	for name, test := range map[string]struct {
		feeds       int
		err         error
		least, most int64
	}{
		"a failing list":          {1, errors.New("broken"), 12, 32},
		"a watch that closes":     {1, nil, 12, 32},
		"many refused namespaces": {500, refused, 500 + 50*refusedPerSecond, 500 + 61*refusedPerSecond},
	} {
		synctest.Test(t, func(t *testing.T) {
			server := &scriptedServer{list: func(context.Context) error { return test.err }, closeWatches: true}
			server.serve(test.feeds, time.Minute)
			NewWithT(t).Expect(server.lists.Load()).To(And(BeNumerically(">=", test.least), BeNumerically("<=", test.most)), name)
		})
	}
}

func TestWaitingInALineThatMovesIsNoTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := &scriptedServer{list: func(context.Context) error { time.Sleep(gatePatience / 2); return nil }}
		server.serve(60*gateWidth, time.Minute) // The last waits three times the timeout.
		g := NewWithT(t)
		g.Expect(server.synced.Load()).To(BeEquivalentTo(60 * gateWidth))
		g.Expect(server.timeouts.Load()).To(BeZero())
	})
}

func TestASilentServerTimesEveryNamespaceOutInBoundedTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := &scriptedServer{list: func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }}
		server.serve(1000, 2*defaultSyncTimeout+time.Millisecond)
		NewWithT(t).Expect(server.timeouts.Load()).To(BeEquivalentTo(1000))
	})
}
