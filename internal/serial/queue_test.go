package serial

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/onsi/gomega"
)

func TestASlowReceiverGetsAllInOrderAndBlocksNoSender(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := NewWithT(t)
		began := time.Now()
		var got []int
		q := Queue[int]{Deliver: func(item int) {
			time.Sleep(time.Minute)
			got = append(got, item)
		}}
		q.Post(1)
		q.Post(2)
		brief, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		q.Wait(brief)
		q.Post(3)
		g.Expect(time.Since(began)).To(Equal(time.Second))

		q.Wait(t.Context())
		g.Expect(got).To(Equal([]int{1, 2, 3}))
		g.Expect(time.Since(began)).To(Equal(3 * time.Minute))
	})
}
