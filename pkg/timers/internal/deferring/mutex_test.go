package deferring

import (
	"testing"

	. "github.com/onsi/gomega"
)

func TestCallsAreMadeOnceAndInOrderWithTheLockFree(t *testing.T) {
	g := NewWithT(t)
	var mu Mutex
	var calls []string
	mu.Lock()
	mu.AfterUnlock(func() {
		g.Expect(mu.TryLock()).To(BeTrue())
		calls = append(calls, "first")
		mu.AfterUnlock(func() { calls = append(calls, "nested") })
		mu.Unlock()
	})
	mu.AfterUnlock(func() { calls = append(calls, "second") })
	g.Expect(calls).To(BeEmpty())
	mu.Unlock()

	mu.Lock()
	defer mu.Unlock()
	g.Expect(calls).To(Equal([]string{"first", "nested", "second"}))
	g.Expect(mu.deferred).To(BeEmpty())
}
