package nsselector

import (
	"testing"

	. "github.com/onsi/gomega"
)

func TestTheElectionsQuestionsDoNotWaitForTheSelectorsLock(t *testing.T) {
	g := NewWithT(t)
	s, err := New(Options{Patterns: []string{"a"}})
	g.Expect(err).NotTo(HaveOccurred())
	close(s.started)
	close(s.known)
	close(s.fixedReady)

	s.mu.Lock()
	defer s.mu.Unlock()
	answer := make(chan error, 1)
	go func() {
		c := &selectorCache{s: s}
		c.Selected("a")
		c.Departure("a")
		answer <- c.CanServe()
	}()
	g.Eventually(answer, "10s").Should(Receive(Succeed()))
}
