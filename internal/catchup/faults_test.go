package catchup

import (
	"context"
	"errors"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	toolscache "k8s.io/client-go/tools/cache"
)

func TestAnIsolatedInformerNeverLooksSyncedAndEmpty(t *testing.T) {
	simulate(t, func(w *world) {
		s := newServer(behaviour{}, "alive")
		informer := w.inform(s, nil)
		s.behave(behaviour{lags: true, listErr: errDown, watchErr: errDown})
		<-w.wait()
		added, err := informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{})
		w.Expect(err).To(Succeed())
		time.Sleep(time.Second)
		checkers := []toolscache.DoneChecker{informer.HasSyncedChecker(), added.HasSyncedChecker()}
		w.Expect(informer.GetStore().ListKeys()).To(BeEmpty())
		w.Expect(added.HasSynced()).To(BeFalse())
		w.Expect(checkers).NotTo(ContainElement(Satisfy(toolscache.IsDone)))

		s.behave(behaviour{})
		time.Sleep(2 * time.Minute)
		w.Expect(checkers).To(HaveEach(Satisfy(toolscache.IsDone)))
		w.Expect(informer.RemoveEventHandler(added)).To(Succeed())
	})
}

func TestAStandbyCatchesUpAtOnceAfterInternalErrors(t *testing.T) {
	errInternal := apierrors.NewInternalError(errors.New("the conversion webhook is down"))
	simulate(t, func(w *world) {
		var slowest time.Duration
		for range 5 {
			w.tracker = &Tracker{turn: make(chan struct{}, 1)}
			s := newServer(behaviour{}, "a")
			informer := w.inform(s, nil)
			s.behave(behaviour{lags: true, listErr: errInternal, watchErr: errInternal})
			time.Sleep(15 * time.Minute)
			s.write(watch.Added, "b")
			s.behave(behaviour{})
			began := time.Now()
			<-w.wait()
			toolscache.WaitForCacheSync(w.ctx.Done(), informer.HasSynced)
			slowest = max(slowest, time.Since(began))
		}
		w.Expect(slowest).To(BeNumerically("<", 6*time.Second))
	})
}

func TestANotFoundDoesNotVouchForAnEmptyStore(t *testing.T) {
	simulate(t, func(w *world) {
		s := newServer(behaviour{})
		informer := w.inform(s, nil)
		s.behave(behaviour{lags: true, listErr: apierrors.NewNotFound(corev1.Resource("configmaps"), "")})
		s.write(watch.Added, "child")
		<-w.wait()
		w.Expect(informer.HasSynced()).To(BeFalse())
	})
}

// slowLister takes its time over an informer's own list.
type slowLister struct {
	*server
	takes time.Duration
}

func (s slowLister) ListWithContext(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
	if ctx.Value(pageKey{}) == nil {
		select {
		case <-time.After(s.takes):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return s.server.ListWithContext(ctx, opts)
}

func TestALongFirstListIsNotThrownAway(t *testing.T) {
	simulate(t, func(w *world) {
		const takes = 90 * time.Second
		informer := (&informerHook{tracker: w.tracker}).newInformer(slowLister{newServer(behaviour{}, "a"), takes}, &corev1.ConfigMap{}, 0, nil)
		began := time.Now()
		go informer.RunWithContext(w.ctx)
		time.Sleep(time.Second)
		<-w.wait()
		toolscache.WaitForCacheSync(w.ctx.Done(), informer.HasSynced)
		w.Expect(time.Since(began)).To(BeNumerically("<", takes+5*time.Second))
	})
}

// trickle passes on one event a second.
type trickle struct{ *server }

func (s trickle) WatchWithContext(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
	source, err := s.server.WatchWithContext(ctx, opts)
	if err != nil {
		return nil, err
	}
	return watch.Filter(source, func(event watch.Event) (watch.Event, bool) {
		select {
		case <-time.After(time.Second):
		case <-ctx.Done():
		}
		return event, true
	}), nil
}

func TestAWatchThatTricklesIsGivenUpForAList(t *testing.T) {
	for name, handled := range map[string]bool{"with no handler": false, "with a handler": true} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(w *world) {
				s := newServer(behaviour{}, "a")
				informer := (&informerHook{tracker: w.tracker}).newInformer(trickle{s}, &corev1.ConfigMap{}, 0, nil)
				go informer.RunWithContext(w.ctx)
				if handled {
					w.Expect(informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{})).Error().To(Succeed())
				}
				time.Sleep(time.Minute)
				for range 600 {
					s.write(watch.Modified, "a")
				}
				took := <-w.wait()
				w.Expect(took).To(BeNumerically("<", 2*silence), "stalled: %v", w.reported().Stalled)
			})
		})
	}
}

func TestAFailingListIsRetriedAtABoundedRate(t *testing.T) {
	for _, err := range []error{errForbidden, errDown} {
		simulate(t, func(w *world) {
			s := newServer(behaviour{}, "a")
			w.inform(s, nil)
			s.behave(behaviour{lags: true, listErr: err, watchErr: err})
			<-w.wait()
			time.Sleep(10 * time.Minute)
			s.change(func() {
				w.Expect(s.refusedLists).To(And(BeNumerically(">", 1), BeNumerically("<=", 100)), "in ten minutes")
			})
		})
	}
}
