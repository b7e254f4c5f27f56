package nsselector_test

import (
	"fmt"
	"net/http"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/tenure-operator/tenure/internal/testing/memapi"
	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/nsselector"
)

var sharedByLabel = nsselector.Options{Labels: labels.SelectorFromSet(labels.Set{"served": "yes"}), Watch: nsselector.WatchShared}

func (s *simulation) putPods(teams int) {
	for n := range teams {
		s.server.Put("pods", object(team(n), team(n)))
	}
}

func TestSharedWatchesCostTheSameRequestsAndGoroutinesForAnyNumberOfNamespaces(t *testing.T) {
	goroutines := func(teams int) (count int) {
		simulate(t, teams, func(s *simulation) {
			s.putPods(teams)
			before := runtime.NumGoroutine()
			s.start(nsselector.Options{Watch: nsselector.WatchAuto}, threeKinds...)
			s.pass(time.Minute)
			s.Expect(s.pods()).To(HaveLen(teams))
			s.Expect([]int{s.server.Count("list"), s.server.Count("watch")}).To(Equal([]int{4, 4}))
			count = runtime.NumGoroutine() - before
		})
		return count
	}
	NewWithT(t).Expect(goroutines(1000)).To(BeNumerically("<", goroutines(10)+10))
}

func TestManyNamespacesJoinAtABoundedRateAndDisturbNoOther(t *testing.T) {
	testkit.LongSimulation(t)
	const teams = 1000
	for name, gap := range map[string]time.Duration{"at once": 0, "one after another": 2 * time.Millisecond} {
		simulate(t, teams+1, func(s *simulation) {
			s.putPods(teams + 1)
			s.server.Put("namespaces", object("", team(teams), "served=yes"))
			s.start(sharedByLabel, threeKinds...)
			s.pass(time.Minute)
			s.heard.reset()

			lists, began := s.server.Count("list"), time.Now()
			for n := range teams {
				s.server.Put("namespaces", object("", team(n), "served=yes"))
				time.Sleep(gap)
			}
			s.pass(time.Second)
			s.Expect(s.count(nsselector.StateActive)).To(Equal(teams+1), name)
			s.Expect(s.server.Count("list")-lists).To(BeNumerically("<=", 50+200*time.Since(began).Seconds()), name)
			s.Expect(s.server.Count("watch")).To(Equal(4), name)
			s.Expect(s.heard.all()).To(And(HaveLen(teams), HaveEach(HavePrefix("add ")), Not(ContainElement("add "+team(teams)))), name)
		})
	}
}

func TestAJoinThatGetsNoAnswerIsDegradedAfterTheSyncTimeout(t *testing.T) {
	simulate(t, 2, func(s *simulation) {
		s.start(sharedByLabel, oneKind...)
		s.pass(time.Second) // Otherwise the first list of the cluster may serve them, and they need no join.
		s.server.Intercept(func(r memapi.Request, raw *http.Request) error {
			if r.Namespace == team(0) {
				<-raw.Context().Done()
			}
			return nil
		})
		s.server.Put("namespaces", object("", team(0), "served=yes"))
		s.server.Put("namespaces", object("", team(1), "served=yes"))
		s.pass(9 * time.Second)
		s.Expect([]int{s.count(nsselector.StateSyncing), s.count(nsselector.StateActive)}).To(Equal([]int{1, 1}))
		s.pass(2 * time.Second)
		s.Expect(s.count(nsselector.StateDegraded)).To(Equal(1))
	})
}

func TestWatchAutoAsksRarelyForAPermissionThatItLacks(t *testing.T) {
	for _, refusedVerb := range []string{"list", "watch"} {
		simulate(t, 3, func(s *simulation) {
			s.putPods(3)
			var refusals atomic.Int32
			s.server.Intercept(func(r memapi.Request, _ *http.Request) error {
				if r.Resource == "pods" && r.Namespace == "" && r.Verb == refusedVerb {
					refusals.Add(1)
					return errRefused
				}
				return nil
			})
			s.start(nsselector.Options{Watch: nsselector.WatchAuto}, oneKind...)
			s.pass(10 * time.Minute)
			s.Expect(refusals.Load()).To(And(BeNumerically(">", 10), BeNumerically("<", 40)))
			s.Expect(s.server.OpenWatches()).To(Equal(3))
			s.Expect(s.logged("a watch of its own")).To(Equal(1))

			s.server.Intercept(nil)
			s.pass(30 * time.Second)
			s.Expect(s.server.OpenWatches()).To(BeZero())
			s.Expect(s.heard.all()).To(HaveLen(3))
			s.Expect(s.logged("degraded")).To(BeZero())
		})
	}
}

func TestNamespacesThatAreFoundByTheirObjectsAreForgottenOnceEmpty(t *testing.T) {
	testkit.LongSimulation(t)
	simulate(t, 0, func(s *simulation) {
		s.server.Intercept(func(r memapi.Request, _ *http.Request) error {
			if r.Resource == "namespaces" {
				return errRefused
			}
			return nil
		})
		s.server.Put("pods", object("lasting", "lasting"))
		s.start(nsselector.Options{Patterns: []string{"*"}, Watch: nsselector.WatchShared}, threeKinds...)
		for n := range 3000 {
			s.server.Put("pods", object(fmt.Sprint("job-", n), "job"))
			s.server.Delete("pods", fmt.Sprint("job-", n), "job")
			s.pass(time.Millisecond)
		}
		s.Expect(len(s.Namespaces())).To(BeNumerically("<=", 1024))
		s.Expect(s.Selected("job-0")).To(BeTrue())
		s.server.Put("pods", object("job-0", "again"))
		s.pass(time.Second)
		s.Expect(s.pods()).To(ConsistOf("lasting", "again"))
		s.Expect(s.server.Count("list")).To(Equal(4))
	})
}

func TestWaitingInALineThatMovesIsNoTimeout(t *testing.T) {
	const teams, timeout = 1200, 300 * time.Millisecond
	simulate(t, teams, func(s *simulation) {
		s.failInTeams(func(memapi.Request) error { time.Sleep(timeout / 10); return nil })
		began := time.Now()
		s.start(nsselector.Options{SyncTimeout: timeout}, oneKind...)
		s.Expect(time.Since(began)).To(BeNumerically(">", 2*timeout), "the last should wait for longer than the timeout")
		s.Expect(s.count(nsselector.StateActive)).To(Equal(teams))
		s.Expect(s.logged("degraded")).To(BeZero())
	})
}
