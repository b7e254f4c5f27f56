package catchup

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/watch"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/tenure-operator/tenure/internal/testing/testkit"
)

func TestMain(m *testing.M) {
	klog.SetLogger(logr.Discard())
	utilruntime.ErrorHandlers = nil // one of them compares synthetic time with real time, and sleeps for the difference
	testkit.VerifyNoLeaks(m)
}

const patience = 15 * time.Second

// behaviour is how a server treats requests.
type behaviour struct {
	// lags holds all events and bookmarks back.
	lags              bool
	listErr, watchErr error
	// pageTime is how long a page of the barrier's list takes.
	pageTime time.Duration
	// spell turns a version into text. The default is its number.
	spell func(int) string
}

// server has one kind, and runs on synthetic time.
type server struct {
	mu sync.Mutex
	behaviour
	// log has the event of each version, from 1. changed closes at each change.
	log     []watch.Event
	objects map[string]corev1.ConfigMap
	changed chan struct{}
	// pages counts the barrier's, and wholeLists the informer's own.
	pages, wholeLists int
	refusedLists      int
}

func newServer(how behaviour, names ...string) *server {
	s := &server{behaviour: how, objects: map[string]corev1.ConfigMap{}, changed: make(chan struct{})}
	for _, name := range names {
		s.write(watch.Added, name)
	}
	return s
}

func (s *server) change(do func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	do()
	close(s.changed)
	s.changed = make(chan struct{})
}

func (s *server) behave(how behaviour) { s.change(func() { s.behaviour = how }) }

func (s *server) counts() (pages, wholeLists int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.pages, s.wholeLists
}

func (s *server) versionLocked(number int) string {
	if s.spell != nil {
		return s.spell(number)
	}
	return strconv.Itoa(number)
}

// write with the type Bookmark stands for a write to another kind.
func (s *server) write(what watch.EventType, name string) {
	s.change(func() {
		obj := corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name, ResourceVersion: s.versionLocked(len(s.log) + 1)}}
		s.log = append(s.log, watch.Event{Type: what, Object: &obj})
		s.objects[name] = obj
		if what == watch.Deleted || what == watch.Bookmark {
			delete(s.objects, name)
		}
	})
}

func (*server) IsWatchListSemanticsUnSupported() bool { return true }

func (s *server) List(metav1.ListOptions) (runtime.Object, error)   { panic("no context") }
func (s *server) Watch(metav1.ListOptions) (watch.Interface, error) { panic("no context") }

// ListWithContext has pages only for the barrier, and nothing may be written between them.
func (s *server) ListWithContext(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.listErr != nil {
		s.refusedLists++
		return nil, s.listErr
	}
	list := &corev1.ConfigMapList{ListMeta: metav1.ListMeta{ResourceVersion: s.versionLocked(len(s.log))}}
	for _, name := range slices.Sorted(maps.Keys(s.objects)) {
		if name > opts.Continue {
			list.Items = append(list.Items, s.objects[name])
		}
	}
	if ctx.Value(pageKey{}) == nil {
		s.wholeLists++
		return list, nil
	}
	s.pages++
	if len(list.Items) > firstPageLength {
		list.Items, list.Continue = list.Items[:firstPageLength], list.Items[firstPageLength-1].Name
	}
	takes := s.pageTime
	s.mu.Unlock()
	defer s.mu.Lock()
	select {
	case <-time.After(takes):
		return list, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (s *server) WatchWithContext(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.watchErr != nil {
		return nil, s.watchErr
	}
	sent, err := strconv.Atoi(opts.ResourceVersion)
	if err != nil {
		sent = len(s.log)
	}
	events := make(chan watch.Event)
	watcher := watch.NewProxyWatcher(events)
	length := time.Duration(*opts.TimeoutSeconds) * time.Second
	go func() {
		defer close(events)
		bookmarkDue, end := time.After(length-2*time.Second), time.After(length)
		for wantsBookmark := false; ; {
			event, version, changed := s.next(sent, wantsBookmark)
			to := events
			if event.Object == nil {
				to = nil
			}
			select {
			case to <- event:
				sent, wantsBookmark = version, wantsBookmark && event.Type != watch.Bookmark
			case <-changed:
			case <-bookmarkDue:
				wantsBookmark = true
			case <-end:
				return
			case <-watcher.StopChan():
				return
			case <-ctx.Done():
				return
			}
		}
	}()
	return watcher, nil
}

func (s *server) next(sent int, wantsBookmark bool) (event watch.Event, version int, changed <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.lags {
		return event, sent, s.changed
	}
	for i := sent; i < len(s.log); i++ {
		if s.log[i].Type != watch.Bookmark {
			return s.log[i], i + 1, s.changed
		}
	}
	if wantsBookmark {
		event = watch.Event{Type: watch.Bookmark, Object: &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{ResourceVersion: s.versionLocked(len(s.log))}}}
	}
	return event, len(s.log), s.changed
}

// world is one Tracker.
type world struct {
	*WithT
	ctx     context.Context
	tracker *Tracker

	mu       sync.Mutex
	progress Progress
}

func simulate(t *testing.T, test func(*world)) {
	synctest.Test(t, func(t *testing.T) {
		test(&world{WithT: NewWithT(t), ctx: t.Context(), tracker: Install(&manager.Options{})})
	})
}

// inform starts an informer. adopters may be nil.
func (w *world) inform(s *server, adopters NewInformerFunc) toolscache.SharedIndexInformer {
	informer := (&informerHook{tracker: w.tracker, adopters: adopters}).newInformer(s, &corev1.ConfigMap{}, 0, nil)
	go informer.RunWithContext(w.ctx)
	time.Sleep(time.Minute)
	return informer
}

// wait returns how long the barrier took.
func (w *world) wait() (took <-chan time.Duration) {
	result, began := make(chan time.Duration, 1), time.Now()
	go func() {
		err := w.tracker.Wait(w.ctx, WaitOptions{Patience: patience, OnList: func(error) {}, OnProgress: func(p Progress) {
			w.mu.Lock()
			defer w.mu.Unlock()
			w.progress = p
		}})
		if err == nil {
			result <- time.Since(began)
		}
	}()
	return result
}

func (w *world) reported() Progress {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.progress
}
