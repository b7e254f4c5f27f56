package nsselector_test

import (
	"errors"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tenure-operator/tenure/internal/testing/memapi"
	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/nsselector"
)

func TestASlowServerCostsAFewRoundTripsAndDegradesNothing(t *testing.T) {
	const teams = 150
	for name, latency := range map[string]func(memapi.Request) time.Duration{
		"900 ms": func(memapi.Request) time.Duration { return 900 * time.Millisecond },
		"1.2 s":  func(memapi.Request) time.Duration { return 1200 * time.Millisecond },
		"for most only": func(r memapi.Request) time.Duration {
			return time.Duration(len(r.Namespace)%2) * 1200 * time.Millisecond
		},
	} {
		simulate(t, teams, func(s *simulation) {
			s.failInTeams(func(r memapi.Request) error { time.Sleep(latency(r)); return nil })
			began := time.Now()
			s.start(nsselector.Options{}, threeKinds...)
			s.Expect(time.Since(began)).To(BeNumerically("<", 4*time.Second), name)
			s.pass(2 * time.Second)
			s.Expect(s.server.OpenWatches()).To(Equal(3*teams), name)
			s.Expect(s.server.Count("list", "watch")).To(Equal(2*(3*teams+1)), name)
			s.Expect(s.logged("degraded")).To(BeZero(), name)
		})
	}
}

func TestEveryNamespaceSyncsOnAServerThatThrottles(t *testing.T) {
	const teams, seats = 300, 20
	simulate(t, teams, func(s *simulation) {
		var busy, rejected atomic.Int64
		s.failInTeams(func(memapi.Request) error {
			defer busy.Add(-1)
			if busy.Add(1) > seats {
				rejected.Add(1)
				return apierrors.NewTooManyRequests("busy", 1)
			}
			time.Sleep(900 * time.Millisecond)
			return nil
		})
		began := time.Now()
		s.start(nsselector.Options{}, oneKind...)
		s.pass(2*teams*time.Second/seats*3/2 - time.Since(began))
		s.Expect(rejected.Load()).NotTo(BeZero())
		s.Expect(s.count(nsselector.StateActive)).To(Equal(teams))
	})
}

func TestASilentServerTimesEveryNamespaceOutInBoundedTime(t *testing.T) {
	simulate(t, 1000, func(s *simulation) {
		s.server.Intercept(func(r memapi.Request, raw *http.Request) error {
			if r.Namespace != "" {
				<-raw.Context().Done()
			}
			return nil
		})
		began := time.Now()
		s.start(nsselector.Options{}, oneKind...)
		s.Expect(time.Since(began)).To(BeNumerically("<=", 20*time.Second+time.Millisecond))
		s.Expect(s.count(nsselector.StateDegraded)).To(Equal(1000))
		s.Expect(s.server.Count("list")).To(BeNumerically("<", 400))
	})
}

func TestRetriesArePacedAlsoWhenTheServerAnswersAtOnce(t *testing.T) {
	testkit.LongSimulation(t)
	for name, test := range map[string]struct {
		teams       int
		err         error
		least, most int
	}{
		"a failing list":          {1, errors.New("broken"), 12, 32},
		"many refused namespaces": {500, errRefused, 500 + 50*20, 500 + 61*20},
		"a kind that is gone":     {200, apierrors.NewNotFound(corev1.Resource("pods"), ""), 50 * 20, 2*200 + 61*20},
		"an outage":               {200, syscall.ECONNREFUSED, 50 * 20, 2*200 + 61*20},
		"a server that throttles": {200, apierrors.NewTooManyRequests("busy", 1), 50 * 20, 200 + 61*20},
	} {
		simulate(t, test.teams, func(s *simulation) {
			var sent atomic.Int64
			s.failInTeams(func(memapi.Request) error { sent.Add(1); return test.err })
			began := time.Now()
			s.start(nsselector.Options{}, oneKind...)
			s.pass(time.Minute - time.Since(began))
			s.Expect(sent.Load()).To(And(BeNumerically(">=", test.least), BeNumerically("<=", test.most)), name)
			s.Expect(len(s.logs.all())).To(BeNumerically("<", 100), name)
		})
	}
}

func TestAWatchThatAlwaysClosesAtOnceIsPacedAndReported(t *testing.T) {
	simulate(t, 1, func(s *simulation) {
		s.start(nsselector.Options{}, oneKind...)
		var lists atomic.Int64
		s.failInTeams(func(r memapi.Request) error {
			if r.Verb == "list" {
				lists.Add(1)
			}
			return nil
		})
		for range 600 {
			s.pass(100 * time.Millisecond)
			s.server.EndWatches()
		}
		s.Expect(lists.Load()).To(And(BeNumerically(">=", 12), BeNumerically("<=", 32)))
		s.Expect(s.logged("degraded")).NotTo(BeZero())
	})
}

func TestAnOutageShowsInEveryNamespaceAndRecoveryTakesTwoRequestsForEachWatch(t *testing.T) {
	testkit.LongSimulation(t)
	const teams, watches = 100, 300
	for name, failure := range map[string]error{
		"refused": syscall.ECONNREFUSED, "reset": io.EOF, "503": apierrors.NewServiceUnavailable("starting"),
	} {
		simulate(t, teams, func(s *simulation) {
			s.start(nsselector.Options{}, threeKinds...)
			s.pass(time.Minute)
			s.Expect(testkit.Metric("tenure_nsselector_watches")).To(BeEquivalentTo(watches))

			s.server.Intercept(func(memapi.Request, *http.Request) error { return failure })
			s.server.Put("namespaces", object("", "other"))
			s.server.Restart()
			s.server.Put("pods", object(team(7), "new"))
			s.pass(2 * time.Second)
			s.Expect(s.count(nsselector.StateDegraded)).To(Equal(teams), name)
			s.Expect(testkit.Metric("tenure_nsselector_watches")).To(BeZero(), name)
			s.Expect(s.requestsDuring(30*time.Second)).To(BeNumerically("<", 30*35), name)
			s.Expect(s.ReadinessCheck()(nil)).To(Succeed(), name)

			s.server.Intercept(nil)
			s.Expect(s.requestsDuring(7*time.Second)).To(BeNumerically("<", 2*watches+50), name)
			s.Expect(s.count(nsselector.StateActive)).To(Equal(teams), name)
			s.Expect(testkit.Metric("tenure_nsselector_watches")).To(BeEquivalentTo(watches), name)
			s.Expect(s.heard.all()).To(ConsistOf("add new"), name)
			s.Expect(len(s.logs.all())).To(BeNumerically("<", 100), name)
			s.Expect(s.logged("Left out")).NotTo(BeZero(), name)
		})
	}
}

func TestWatchesThatEndAreResumedWithOneRequestEach(t *testing.T) {
	const teams = 200
	simulate(t, teams, func(s *simulation) {
		s.start(nsselector.Options{}, oneKind...)
		lists := s.server.Count("list")
		s.Expect(s.requestsDuring(10 * time.Minute)).To(BeNumerically(">=", teams))
		s.Expect(s.server.Count("list")).To(Equal(lists), "a watch that ran its time needs no check")

		s.failInTeams(func(memapi.Request) error { time.Sleep(time.Millisecond); return nil })
		s.server.EndWatches()
		s.pass(5 * time.Second)
		s.Expect(s.server.OpenWatches()).To(Equal(teams))
		s.Expect(s.server.Count("list") - lists).To(BeNumerically("<", teams/4))
		s.Expect(s.logged("degraded")).To(BeZero())
	})
}

func TestARefusedNamespaceJoinsSoonAfterItsGrant(t *testing.T) {
	testkit.LongSimulation(t)
	const teams, lucky = 300, "team-123"
	for name, test := range map[string]struct {
		sign   func(*memapi.Server)
		within time.Duration
	}{
		"with no sign":             {func(*memapi.Server) {}, teams*time.Second/20 + time.Second},
		"if its Namespace changes": {func(s *memapi.Server) { s.Put("namespaces", object("", lucky, "granted=yes")) }, 200 * time.Millisecond},
	} {
		simulate(t, teams, func(s *simulation) {
			var granted atomic.Bool
			s.server.Intercept(func(r memapi.Request, _ *http.Request) error {
				if r.Resource == "namespaces" || r.Namespace == lucky && granted.Load() {
					return nil
				}
				return errRefused
			})
			s.start(nsselector.Options{}, threeKinds...)
			s.pass(20 * time.Second)
			granted.Store(true)
			test.sign(s.server)
			s.pass(test.within)
			s.Expect(s.count(nsselector.StateActive)).To(Equal(1), name)

			s.server.Intercept(nil)
			s.pass(6 * time.Second)
			s.Expect(s.count(nsselector.StateActive)).To(Equal(teams), "a cluster-wide grant needs no sign")
		})
	}
}

func TestEveryRefusedNamespaceIsRetriedWithinItsTurn(t *testing.T) {
	const teams = 300
	simulate(t, teams, func(s *simulation) {
		var asked sync.Map
		s.failInTeams(func(r memapi.Request) error {
			asked.Store(r.Namespace, true)
			return errRefused
		})
		s.start(nsselector.Options{}, threeKinds...)
		s.pass(20 * time.Second)
		asked.Clear()
		s.pass(teams*time.Second/20 + time.Second)
		for n := range teams {
			_, retried := asked.Load(team(n))
			s.Expect(retried).To(BeTrue(), team(n))
		}
	})
}

func TestManyDrainsShareOneBudgetOfRequestsAndLogLines(t *testing.T) {
	const teams = 600
	simulate(t, teams, func(s *simulation) {
		for n := range teams {
			held := object(team(n), "held")
			held.Finalizers = []string{cleanupFinalizer}
			s.server.Put("pods", held)
		}
		s.start(nsselector.Options{Hold: []nsselector.Hold{{Object: &corev1.Pod{}, Finalizer: cleanupFinalizer}}, DrainLogPeriod: 5 * time.Second}, oneKind...)
		s.pass(time.Second)
		s.Expect(s.Select([]string{"other"}, nil)).To(Succeed())
		s.Expect(s.requestsDuring(10 * time.Second)).To(And(BeNumerically(">", 100), BeNumerically("<=", 11*50)))
		s.Expect(s.count(nsselector.StateDraining)).To(Equal(teams))
		s.Expect(s.logged("still draining")).To(And(BeNumerically(">", 0), BeNumerically("<", 50)))
	})
}
