package catchup

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	toolscache "k8s.io/client-go/tools/cache"
)

// flakyServer has one ConfigMap, whose version goes up when the server comes back.
type flakyServer struct {
	down     atomic.Bool
	version  atomic.Pointer[string]
	watcher  atomic.Pointer[watch.RaceFreeFakeWatcher]
	requests atomic.Int32
}

func (*flakyServer) IsWatchListSemanticsUnSupported() bool { return true }

func (s *flakyServer) object() *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "x", ResourceVersion: *s.version.Load()}}
}

func (s *flakyServer) List(metav1.ListOptions) (runtime.Object, error) {
	if s.requests.Add(1); s.down.Load() {
		return nil, apierrors.NewServiceUnavailable("down")
	}
	return &corev1.ConfigMapList{ListMeta: metav1.ListMeta{ResourceVersion: *s.version.Load()}, Items: []corev1.ConfigMap{*s.object()}}, nil
}

func (s *flakyServer) Watch(opts metav1.ListOptions) (watch.Interface, error) {
	if s.requests.Add(1); s.down.Load() {
		return nil, apierrors.NewServiceUnavailable("down")
	}
	watcher := watch.NewRaceFreeFake()
	if opts.ResourceVersion != *s.version.Load() {
		watcher.Modify(s.object())
	}
	s.watcher.Store(watcher)
	return watcher, nil
}

func TestAStandbyCatchesUpAtOnceAfterALongOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := NewWithT(t)
		server, tracker := &flakyServer{}, &Tracker{}
		server.version.Store(new("1"))
		inf := (&informerHook{tracker: tracker}).newInformer(server, &corev1.ConfigMap{}, 0, toolscache.Indexers{})
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		go inf.RunWithContext(ctx)
		time.Sleep(time.Minute)

		server.down.Store(true)
		server.watcher.Load().Stop()
		time.Sleep(10 * time.Minute)
		g.Expect(server.requests.Load()).To(BeNumerically("<", 30), "it backs off")
		// The server comes back just after a failure, when the pause that follows is longest.
		g.Eventually(server.requests.Load, 2*time.Minute, 100*time.Millisecond).Should(BeNumerically(">", server.requests.Load()))
		server.version.Store(new("2"))
		server.down.Store(false)

		began := time.Now()
		g.Expect(tracker.Wait(ctx, WaitOptions{Patience: patience, OnList: func(error) {}, OnProgress: func(Progress) {}})).To(Succeed())
		g.Expect(time.Since(began)).To(BeNumerically("<", 10*time.Millisecond))
		g.Expect(inf.GetStore().List()).To(ConsistOf(server.object()))
	})
}
