package catchup

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/watch"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/testing/testkit"
)

var (
	errForbidden = apierrors.NewForbidden(corev1.Resource("configmaps"), "", errors.New("no Role"))
	errDown      = apierrors.NewServiceUnavailable("down")
	errNoWatch   = apierrors.NewMethodNotSupported(corev1.Resource("configmaps"), "watch")
)

func names(count int) (all []string) {
	for i := range count {
		all = append(all, fmt.Sprintf("object-%05d", i))
	}
	return all
}

func TestAStoreThatMatchesTheListPassesAtOnceAndSkipsWhatCameAndWent(t *testing.T) {
	simulate(t, func(w *world) {
		s := newServer(behaviour{lags: true}, "kept")
		informer := w.inform(s, nil)
		added := make(chan string, 10)
		w.Expect(informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{AddFunc: func(obj any) { added <- obj.(client.Object).GetName() }})).Error().To(Succeed())
		s.write(watch.Added, "order")
		s.write(watch.Deleted, "order")
		w.Expect(<-w.wait()).To(BeZero())

		s.behave(behaviour{})
		s.write(watch.Added, "later")
		w.Expect([]string{<-added, <-added}).To(Equal([]string{"kept", "later"}))
		_, wholeLists := s.counts()
		w.Expect(wholeLists).To(Equal(1))
	})
}

func TestABookmarkEndsALongList(t *testing.T) {
	simulate(t, func(w *world) {
		s := newServer(behaviour{pageTime: 100 * time.Millisecond}, names(10_000)...)
		w.inform(s, nil)
		s.write(watch.Bookmark, "")
		w.Expect(<-w.wait()).To(BeNumerically("<", 2*time.Second))
		time.Sleep(time.Minute)
		pages, wholeLists := s.counts()
		w.Expect(pages).To(BeNumerically("<", 20))
		w.Expect(wholeLists).To(Equal(1))
	})
}

func TestASlowListCountsAsProgress(t *testing.T) {
	simulate(t, func(w *world) {
		s := newServer(behaviour{pageTime: 3 * patience}, "a")
		informer := w.inform(s, nil)
		w.tracker.Require(&corev1.ConfigMap{})
		w.Expect(<-w.wait()).To(Equal(3 * patience))
		w.Expect(w.reported().Stalled).To(BeFalse())
		w.Expect(informer.HasSynced()).To(BeTrue())
	})
}

func TestAListThatHangsHoldsOtherKindsUpNoLongerThanThePatience(t *testing.T) {
	simulate(t, func(w *world) {
		s := newServer(behaviour{lags: true, pageTime: time.Hour}, "deleted")
		informer := w.inform(s, nil)
		s.write(watch.Deleted, "deleted")
		w.Expect(<-w.wait()).To(Equal(patience))
		w.Expect(informer.GetStore().ListKeys()).To(BeEmpty())
	})
}

func TestWhatNeitherTheStreamNorTheListCanProveIsListedAgain(t *testing.T) {
	hides := testkit.FilteringInformer(func(obj client.Object) bool { return obj.GetName() != "hidden" })
	for name, c := range map[string]struct {
		how      behaviour
		adopters NewInformerFunc
		within   time.Duration
	}{
		"a dead watch":                {behaviour{lags: true}, nil, silence + 2*time.Second},
		"a filter and a dead watch":   {behaviour{lags: true}, hides, silence + 2*time.Second},
		"no watch":                    {behaviour{watchErr: errNoWatch}, nil, silence + time.Second},
		"a watch that is forbidden":   {behaviour{watchErr: errForbidden}, nil, silence + time.Second},
		"no versions":                 {behaviour{lags: true, spell: func(int) string { return "" }}, nil, silence},
		"versions that have no order": {behaviour{lags: true, spell: func(n int) string { return fmt.Sprint("v", n) }}, nil, silence},
		"one version for every list":  {behaviour{lags: true, spell: func(int) string { return "7" }}, nil, silence},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(w *world) {
				s := newServer(c.how, "deleted", "hidden")
				informer := w.inform(s, c.adopters)
				s.write(watch.Deleted, "deleted")
				s.write(watch.Added, "created")
				w.Expect(<-w.wait()).To(BeNumerically("<=", c.within))
				w.Expect(informer.HasSynced()).To(BeTrue())
				w.Expect(informer.GetStore().ListKeys()).To(And(ContainElement("created"), Not(ContainElement("deleted"))))
			})
		})
	}
}

func TestAFilteredStorePassesByItsBookmark(t *testing.T) {
	simulate(t, func(w *world) {
		s := newServer(behaviour{}, "shown")
		w.inform(s, testkit.FilteringInformer(func(obj client.Object) bool { return obj.GetName() != "hidden" }))
		s.write(watch.Added, "hidden")
		w.Expect(<-w.wait()).To(BeNumerically("<", 2*time.Second))
		_, wholeLists := s.counts()
		w.Expect(wholeLists).To(Equal(1))
	})
}

func TestAStandbyCatchesUpAtOnceAfterALongOutage(t *testing.T) {
	simulate(t, func(w *world) {
		s := newServer(behaviour{}, "a")
		informer := w.inform(s, nil)
		s.behave(behaviour{lags: true, listErr: errDown, watchErr: errDown})
		time.Sleep(time.Hour)
		s.write(watch.Added, "b")
		s.behave(behaviour{})
		w.Expect(<-w.wait()).To(BeNumerically("<", 100*time.Millisecond))
		w.Expect(informer.GetStore().ListKeys()).To(ConsistOf("a", "b"))
	})
}

func TestTheAdoptersHandlerHearsOfAStandbysFailures(t *testing.T) {
	simulate(t, func(w *world) {
		s := newServer(behaviour{watchErr: errDown}, "a")
		informer := (&informerHook{tracker: w.tracker}).newInformer(s, &corev1.ConfigMap{}, 0, nil)
		heard := make(chan string, 100)
		w.Expect(informer.SetWatchErrorHandlerWithContext(func(_ context.Context, r *toolscache.Reflector, err error) {
			heard <- r.TypeDescription() + ": " + err.Error()
		})).To(Succeed())
		go informer.RunWithContext(w.ctx)
		time.Sleep(time.Second)
		w.Expect(heard).To(Receive(Equal("*v1.ConfigMap: down")))
	})
}

func TestAKindThatCannotBeListedFailsAlone(t *testing.T) {
	for name, c := range map[string]struct {
		err    error
		within time.Duration
	}{"forbidden": {errForbidden, 0}, "down": {errDown, silence + time.Second}} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(w *world) {
				s := newServer(behaviour{}, "stale")
				broken, healthy := w.inform(s, nil), w.inform(newServer(behaviour{}, "a"), nil)
				s.behave(behaviour{lags: true, listErr: c.err, watchErr: c.err})
				s.write(watch.Deleted, "stale")
				w.Expect(<-w.wait()).To(BeNumerically("<=", c.within))
				w.Expect(healthy.HasSynced()).To(BeTrue())
				w.Expect(broken.HasSynced()).To(BeFalse(), "reads must wait")
				w.Expect(broken.GetStore().ListKeys()).To(BeEmpty(), "a new handler must not hear of old objects")

				s.write(watch.Added, "fresh")
				s.behave(behaviour{})
				time.Sleep(3 * time.Minute)
				w.Expect(broken.HasSynced()).To(BeTrue())
				w.Expect(broken.GetStore().ListKeys()).To(ConsistOf("fresh"))
			})
		})
	}
}

func TestAKindThatAHandlerHasWorkedOnStallsTheWaitUntilItCanBeListed(t *testing.T) {
	simulate(t, func(w *world) {
		s := newServer(behaviour{}, "a")
		informer := w.inform(s, nil)
		w.Expect(informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{})).Error().To(Succeed())
		over := make(chan struct{})
		close(over)
		w.tracker.BeginTerm(over)
		s.behave(behaviour{listErr: errDown, watchErr: errDown})
		took := w.wait()
		time.Sleep(patience - time.Second)
		w.Expect(w.reported()).To(Equal(Progress{Reason: "cannot list ConfigMap", Err: errDown}))
		time.Sleep(2 * time.Second)
		w.Expect(w.reported().Stalled).To(BeTrue())
		w.Expect(took).NotTo(Receive())

		s.behave(behaviour{})
		w.Expect(<-took).To(BeNumerically("<", 2*time.Minute))
	})
}

func TestAWaitStaysStalledWhenTheOneBeforeItIsCalledOff(t *testing.T) {
	simulate(t, func(w *world) {
		s := newServer(behaviour{}, "a")
		w.inform(s, nil)
		w.tracker.Require(&corev1.ConfigMap{})
		s.behave(behaviour{listErr: errDown, watchErr: errDown})
		first, callOff := context.WithCancel(w.ctx)
		go w.tracker.Wait(first, WaitOptions{Patience: patience, OnList: func(error) {}, OnProgress: func(Progress) {}}) //nolint:errcheck // it is called off
		time.Sleep(time.Second)
		w.wait()
		time.Sleep(patience)
		w.Expect(w.reported().Stalled).To(BeTrue())
		callOff()
		time.Sleep(time.Second)
		w.Expect(w.reported().Stalled).To(BeTrue())
	})
}

func TestWaitsThatOverlapShareTheNextBarrier(t *testing.T) {
	simulate(t, func(w *world) {
		s := newServer(behaviour{pageTime: time.Second}, "a")
		w.inform(s, nil)
		first := w.wait()
		time.Sleep(time.Second / 2)
		var later []<-chan time.Duration
		for range 10 {
			later = append(later, w.wait())
		}
		w.Expect(<-first).To(Equal(time.Second))
		for _, took := range later {
			w.Expect(<-took).To(Equal(3*time.Second/2), "the first barrier began too early for it")
		}
		pages, _ := s.counts()
		w.Expect(pages).To(Equal(2))
	})
}

func TestEveryViewListsAgainAfterVersionsWentBack(t *testing.T) {
	simulate(t, func(w *world) {
		s := newServer(behaviour{}, "a")
		w.inform(s, nil)
		w.tracker.VersionsWentBack()
		<-w.wait()
		<-w.wait()
		_, wholeLists := s.counts()
		w.Expect(wholeLists).To(Equal(2), "once")
	})
}
