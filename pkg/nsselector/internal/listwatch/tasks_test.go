package listwatch

import (
	"testing"
	"testing/synctest"
	"time"

	. "github.com/onsi/gomega"
)

func TestWaitWaitsForWhatRunsAndLetsNothingMoreStart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := NewWithT(t)
		var group tasks
		began, late := time.Now(), make(chan struct{})
		group.Go(func() {
			time.Sleep(time.Minute)
			group.Go(func() { close(late) })
		})
		group.Wait(t.Context())
		synctest.Wait()
		g.Expect(time.Since(began)).To(Equal(time.Minute))
		g.Expect(late).NotTo(BeClosed())
	})
}
