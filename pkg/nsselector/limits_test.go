package nsselector_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/testing/memapi"
	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/nsselector"
)

var servedRecord = client.ObjectKey{Namespace: "system", Name: "served"}

func (s *simulation) recorded() string {
	return s.server.Get("configmaps", servedRecord.Namespace, servedRecord.Name).Data["namespaces.json"]
}

func TestARecordThatIsFullFailsReadinessAndKeepsItsEntries(t *testing.T) {
	testkit.LongSimulation(t)
	longName := func(prefix string, n int) string { return fmt.Sprintf("team-%s%057d", prefix, n) }
	simulate(t, 0, func(s *simulation) {
		for n := range 9000 {
			s.server.Put("namespaces", object("", longName("z", n)))
		}
		s.start(nsselector.Options{Record: servedRecord})
		s.pass(time.Second)
		s.Expect(strings.Count(s.recorded(), "team-z")).To(Equal(9000))
		s.Expect(s.ReadinessCheck()(nil)).To(Succeed())

		for n := range 500 {
			s.server.Put("namespaces", object("", longName("a", n)))
		}
		s.pass(time.Second)
		full := MatchError(ContainSubstring("do not all fit in the record"))
		s.Expect(s.ReadinessCheck()(nil)).To(full)
		s.Expect(s.Status().LastError).To(full)
		s.Expect(s.logged("do not all fit")).To(Equal(1))
		s.Expect(s.count(nsselector.StateActive)).To(Equal(9500))
		s.Expect(strings.Count(s.recorded(), "team-z")).To(Equal(9000))
		s.Expect(strings.Count(s.recorded(), "team-a")).To(BeNumerically(">", 400))

		s.Expect(s.Select([]string{"team-a*"}, nil)).To(Succeed())
		s.pass(time.Second)
		s.Expect(strings.Count(s.recorded(), "team-")).To(Equal(500))
		s.Expect(s.ReadinessCheck()(nil)).To(Succeed())
	})
}

func TestARecordThatTheServerRejectsFailsReadiness(t *testing.T) {
	simulate(t, 1, func(s *simulation) {
		shared := object(servedRecord.Namespace, servedRecord.Name)
		shared.Data = map[string]string{"other": strings.Repeat("x", 1<<20)}
		s.server.Put("configmaps", shared)
		s.start(nsselector.Options{Record: servedRecord})
		s.pass(time.Second)
		s.Expect(s.ReadinessCheck()(nil)).To(MatchError(ContainSubstring("no other data")))

		s.server.Put("configmaps", object(servedRecord.Namespace, servedRecord.Name))
		s.pass(10 * time.Second)
		s.Expect(s.ReadinessCheck()(nil)).To(Succeed())
	})
}

func TestARecordThatNobodyNamedKeepsItsNameAndFormat(t *testing.T) {
	simulate(t, 1, func(s *simulation) {
		held := object(team(0), "held")
		held.Finalizers = []string{cleanupFinalizer}
		s.server.Put("pods", held)
		s.hasHome = true
		s.start(nsselector.Options{}, oneKind...)
		s.Expect(s.Select([]string{"none"}, nil)).To(Succeed())
		s.pass(time.Second)
		stored := s.server.Get("configmaps", memapi.Account.Namespace, "operator-namespaces-767ab68cf6")
		s.Expect(stored.Labels).To(HaveKey("tenure.dev/namespace-record"))
		s.Expect(stored.Data["namespaces.json"]).To(ContainSubstring(team(0)))
		s.Expect(stored.Data["dormancy.json"]).To(MatchJSON(
			`{"selection": "8b5769bfe9652377", "kinds": [{"group": "", "version": "v1", "kind": "Pod"}], "dormant": ["team-0"]}`))
	})
}

func TestARecordThatNobodyNamedNeverFailsReadiness(t *testing.T) {
	testkit.LongSimulation(t)
	simulate(t, 0, func(s *simulation) {
		for n := range 9500 {
			s.server.Put("namespaces", object("", fmt.Sprintf("team-%058d", n)))
		}
		s.hasHome = true
		s.start(nsselector.Options{})
		s.pass(time.Second)
		s.Expect(s.logged("do not all fit")).To(Equal(1))
		s.Expect(s.ReadinessCheck()(nil)).To(Succeed())
	})
}

func teamNames(count int) (names []string) {
	for n := range count {
		names = append(names, team(n))
	}
	return names
}

func TestMoreNamespacesThanAreSupportedAreAClearError(t *testing.T) {
	testkit.LongSimulation(t)
	simulate(t, 20_000, func(s *simulation) {
		s.Expect(nsselector.New(nsselector.Options{Patterns: teamNames(20_001)})).Error().To(MatchError(ContainSubstring("at most 20000")))
		s.start(nsselector.Options{})
		s.pass(time.Second)
		s.Expect(s.ReadinessCheck()(nil)).To(Succeed())
		s.server.Put("namespaces", object("", "team-more"))
		s.pass(time.Second)
		s.Expect(s.ReadinessCheck()(nil)).To(MatchError(ContainSubstring("more than 20000")))
		s.Expect(s.Selected("team-more")).To(BeTrue())
	})
}

func TestASelectionThatMatchesNothingSaysSoOnce(t *testing.T) {
	const nothing = "matches no namespace"
	simulate(t, 2, func(s *simulation) {
		s.start(nsselector.Options{Patterns: []string{"all"}})
		s.server.Put("namespaces", object("", team(2)))
		s.Expect(s.logged(nothing)).To(Equal(1))

		s.Expect(s.Select([]string{"team-0,taem-1"}, nil)).To(Succeed())
		s.Expect(s.logged(`"names"="taem-1"`)).To(Equal(1))
		s.Expect(s.logged(nothing)).To(Equal(1))
		s.server.Delete("namespaces", "", team(0))
		s.pass(time.Second)
		s.Expect(s.logged(nothing)).To(Equal(2))

		s.Expect(s.Select(nil, labels.SelectorFromSet(labels.Set{"team": ""}))).To(Succeed())
		s.Expect(s.logged(`"labels"="team="`)).To(Equal(1))
	})
}

// allocationsAt returns the allocations of one step among that many selected names.
func allocationsAt(t *testing.T, teams int, prepare func(*simulation) (step func())) (allocations float64) {
	simulate(t, teams, func(s *simulation) { allocations = testing.AllocsPerRun(5, prepare(s)) })
	return allocations
}

func TestARelabelCostsTheSameAmongManyNames(t *testing.T) {
	relabel := func(teams int) float64 {
		return allocationsAt(t, teams, func(s *simulation) func() {
			s.start(nsselector.Options{Patterns: teamNames(teams), Labels: labels.Everything(), Record: servedRecord})
			s.pass(time.Second)
			return func() {
				s.server.Put("namespaces", object("", team(0), "at="+time.Now().Format("150405")))
				s.pass(time.Second)
			}
		})
	}
	NewWithT(t).Expect(relabel(1000)).To(BeNumerically("<", 1.5*relabel(100)))
}

func TestAnIndexedListFollowsObjectsAndNamespaces(t *testing.T) {
	owner := func(obj client.Object) []string { return []string{obj.GetLabels()["owner"]} }
	ownedBy := func(name string) client.ListOption { return client.MatchingFields{"owner": name} }
	simulateBothModes(t, 3, func(s *simulation) {
		s.server.Put("pods", object(team(0), "a", "owner=x"))
		s.server.Put("pods", object(team(0), "b", "owner=x"))
		s.server.Put("pods", object(team(1), "c", "owner=x"))
		s.server.Put("pods", object(team(3), "d", "owner=y"))
		s.start(nsselector.Options{}, oneKind...)
		s.Expect(s.cache.IndexField(s.ctx, &corev1.Pod{}, "owner", owner)).To(Succeed())
		s.Expect(s.pods(ownedBy("x"))).To(ConsistOf("a", "b", "c"))

		s.server.Put("pods", object(team(0), "a", "owner=y"))
		s.server.Put("namespaces", object("", team(3)))
		s.pass(time.Second)
		s.Expect(s.pods(ownedBy("x"))).To(ConsistOf("b", "c"))
		s.Expect(s.pods(ownedBy("y"))).To(ConsistOf("a", "d"))

		s.server.Delete("pods", team(0), "b")
		s.Expect(s.Select([]string{"team-*,!team-1"}, nil)).To(Succeed())
		s.pass(time.Second)
		s.Expect(s.pods(ownedBy("x"))).To(BeEmpty())
		s.Expect(s.Select([]string{"team-*"}, nil)).To(Succeed())
		s.Expect(s.pods(ownedBy("x"))).To(ConsistOf("c"))
	})
}
