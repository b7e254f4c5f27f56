package timers

import (
	"testing"

	. "github.com/onsi/gomega"
)

func TestCallsAreMadeOnceAndInOrderWithTheLockFree(t *testing.T) {
	g := NewWithT(t)
	var mu deferringMutex
	var calls []string
	mu.Lock()
	mu.afterUnlock(func() {
		g.Expect(mu.TryLock()).To(BeTrue())
		calls = append(calls, "first")
		mu.afterUnlock(func() { calls = append(calls, "nested") })
		mu.Unlock()
	})
	mu.afterUnlock(func() { calls = append(calls, "second") })
	g.Expect(calls).To(BeEmpty())
	mu.Unlock()

	mu.Lock()
	defer mu.Unlock()
	g.Expect(calls).To(Equal([]string{"first", "nested", "second"}))
	g.Expect(mu.deferred).To(BeEmpty())
}
