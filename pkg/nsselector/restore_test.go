package nsselector_test

import (
	"net/http"
	"syscall"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/testing/memapi"
	"github.com/tenure-operator/tenure/pkg/nsselector"
)

func TestTheCacheReadsAgainAfterEtcdIsRestored(t *testing.T) {
	for name, test := range map[string]struct {
		outage      time.Duration
		laterWrites int
	}{
		"with no failed request":           {0, 0},
		"after an outage":                  {10 * time.Second, 0},
		"when the versions have caught up": {10 * time.Second, 20},
	} {
		simulateBothModes(t, 3, func(s *simulation) {
			s.server.Put("pods", object(team(0), "revived"))
			s.server.Put("pods", object(team(1), "edited"))
			restore := s.server.Backup()
			s.start(nsselector.Options{Record: client.ObjectKey{Namespace: "system", Name: "served"}}, oneKind...)
			s.pass(time.Second)
			s.server.Put("pods", object(team(1), "edited", "version=lost"))
			s.server.Delete("pods", team(0), "revived")
			s.server.Put("pods", object(team(2), "lost"))
			s.server.Put("namespaces", object("", team(3)))
			s.pass(time.Minute)
			s.Expect(s.pods()).To(ConsistOf("edited", "lost"))
			s.heard.reset()

			if test.outage > 0 {
				s.server.Intercept(func(memapi.Request, *http.Request) error { return syscall.ECONNREFUSED })
			}
			restore()
			for range test.laterWrites {
				s.server.Put("secrets", object("other", "busy"))
			}
			s.pass(test.outage)
			s.server.Intercept(nil)
			s.pass(10 * time.Second)
			s.server.Put("pods", object(team(2), "new"))
			s.pass(time.Second)

			s.Expect(s.pods()).To(ConsistOf("revived", "edited", "new"), name)
			s.Expect(s.pods(client.HasLabels{"version"})).To(BeEmpty(), name)
			s.Expect(s.heard.all()).To(ContainElements("add revived", "update edited", "delete lost unseen", "add new"), name)
			s.Expect(s.Namespaces()).To(ConsistOf(team(0), team(1), team(2)), name)
			s.Expect(s.server.Get("configmaps", "system", "served").Data).To(ContainElement(ContainSubstring(team(2))), name)
		})
	}
}

func TestAVersionThatIsGivenOutAgainIsNotTakenForTheSameObject(t *testing.T) {
	simulateBothModes(t, 1, func(s *simulation) {
		s.server.Put("pods", object(team(0), "a"))
		restore := s.server.Backup()
		s.server.Put("pods", object(team(0), "a", "from=before"))
		s.server.Put("pods", object(team(0), "b"))
		s.start(nsselector.Options{}, oneKind...)
		s.pass(time.Minute)

		s.server.Intercept(func(memapi.Request, *http.Request) error { time.Sleep(time.Millisecond); return nil })
		restore()
		s.server.Put("pods", object(team(0), "a", "from=after"))
		s.pass(time.Second)
		var pod corev1.Pod
		s.Expect(s.cache.Get(s.ctx, client.ObjectKey{Namespace: team(0), Name: "a"}, &pod)).To(Succeed())
		s.Expect(pod.Labels).To(HaveKeyWithValue("from", "after"))
		s.Expect(s.logged("gone back")).NotTo(BeZero())
	})
}
