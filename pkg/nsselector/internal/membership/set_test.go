package membership

import (
	"testing"

	. "github.com/onsi/gomega"
)

func TestTheElectionsQuestionsDoNotWaitForTheLock(t *testing.T) {
	g := NewWithT(t)
	chosen, err := NewSelection([]string{"a"}, nil, false)
	g.Expect(err).NotTo(HaveOccurred())
	s := New(chosen, Config{})
	close(s.known)

	s.mu.Lock()
	defer s.mu.Unlock()
	answer := make(chan error, 1)
	go func() {
		s.Departure("a")
		s.Stopped()
		answer <- s.CheckReady()
	}()
	g.Eventually(answer, "10s").Should(Receive(Succeed()))
}
