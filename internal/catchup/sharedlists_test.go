package catchup

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/runtime"
)

// slowLists answers a list after a second, with the state of when it was asked.
type slowLists struct{ *replay }

func (s slowLists) List(ctx context.Context) (runtime.Object, error) {
	var asked *replay
	s.with(func() { s.lists, asked = s.lists+1, &replay{history: s.history} })
	time.Sleep(time.Second)
	return asked.List(ctx)
}

func waitFor(g *WithT, tracker *Tracker) {
	g.Expect(tracker.Wait(context.Background(), WaitOptions{Patience: time.Hour, OnProgress: func(Progress) {}, OnList: func(error) {}})).To(Succeed())
}

func trackSlowView() (*Tracker, *replay) {
	tracker, view := &Tracker{}, &replay{history: []write{{"a", "x", false}}, reached: 2}
	tracker.Adopt(func() []View { return []View{slowLists{view}} })
	return tracker, view
}

func TestWaitsThatOverlapShareTheirLists(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, began := NewWithT(t), time.Now()
		tracker, view := trackSlowView()
		var waits sync.WaitGroup
		for range 100 {
			waits.Go(func() { waitFor(g, tracker) })
			time.Sleep(time.Millisecond)
		}
		waits.Wait()
		g.Expect(view.lists).To(BeNumerically("<=", 2*listsOfOneView))
		g.Expect(time.Since(began)).To(BeNumerically("<", 3*time.Second))
		g.Expect(tracker.lists.views).To(BeEmpty())
	})
}

func TestAWaitUsesNoListThatBeganBeforeIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := NewWithT(t)
		tracker, view := trackSlowView()
		for range listsOfOneView {
			go waitFor(g, tracker)
		}
		synctest.Wait()
		view.with(func() { view.history = []write{{"a", "x", false}, {"a", "y", false}} })
		caughtUp := make(chan struct{})
		go func() {
			defer close(caughtUp)
			waitFor(g, tracker)
		}()
		time.Sleep(time.Minute)
		g.Expect(caughtUp).NotTo(BeClosed())
		view.with(func() { view.reached = 3 })
		<-caughtUp
	})
}
