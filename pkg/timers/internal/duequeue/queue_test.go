package duequeue

import (
	"testing"
	"time"

	"pgregory.net/rapid"
)

type testJob struct{ Item }

func TestQueueAgreesWithAMap(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var q Queue[*testJob]
		jobs := make([]testJob, rapid.SampledFrom([]int{3, 3 * chunkSize}).Draw(t, "jobs"))
		model := map[*testJob]time.Duration{}
		each := func(t *rapid.T, fn func(i int, j *testJob)) {
			from := rapid.IntRange(0, len(jobs)).Draw(t, "from")
			for i := range rapid.IntRange(0, 2*chunkSize).Draw(t, "count") {
				fn(i, &jobs[(from+i)%len(jobs)])
			}
		}
		Pop := func(t *rapid.T) {
			due, ok := q.Peek()
			if ok != (len(model) > 0) {
				t.Fatalf("Peek says %v with %d jobs queued", ok, len(model))
			}
			if !ok {
				return
			}
			j := q.Pop()
			if model[j] != due {
				t.Fatalf("a job for %v left at %v", model[j], due)
			}
			delete(model, j)
			if next, ok := q.Peek(); ok && next < due {
				t.Fatalf("%v left before %v", due, next)
			}
		}

		t.Repeat(map[string]func(*rapid.T){
			"Put": func(t *rapid.T) {
				first, step := rapid.IntRange(0, 50).Draw(t, "first"), rapid.IntRange(0, 500).Draw(t, "step")
				each(t, func(i int, j *testJob) {
					model[j] = time.Duration(1 + (first+i*step)%997)
					q.Put(j, model[j])
				})
			},
			"Remove": func(t *rapid.T) {
				each(t, func(_ int, j *testJob) { q.Remove(j); delete(model, j) })
			},
			"Pop": func(t *rapid.T) { each(t, func(int, *testJob) { Pop(t) }) },
			"": func(t *rapid.T) {
				if q.size != len(model) || q.entries() > 2*len(jobs)+chunkSize+1 {
					t.Fatalf("size %d and %d entries for %d jobs", q.size, q.entries(), len(model))
				}
			},
		})
		for len(model) > 0 {
			Pop(t)
		}
	})
}
