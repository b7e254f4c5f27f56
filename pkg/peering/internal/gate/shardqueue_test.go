package gate

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/onsi/gomega"
	"go.uber.org/goleak"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenure-operator/tenure/internal/shard"
	"github.com/tenure-operator/tenure/internal/term"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var layout = shard.Layout{Count: 2, By: shard.ByObject}

// inShard returns the nth request that belongs to a shard.
func inShard(number, n int) reconcile.Request {
	for i := 0; ; i++ {
		if key := (types.NamespacedName{Name: fmt.Sprint(n, "-", i)}); layout.Of(key) == number {
			return reconcile.Request{NamespacedName: key}
		}
	}
}

type fixture struct {
	*WithT
	*shardFilter
	queue requestQueue
}

// withShardZero runs a test on both kinds of queue, for a replica that owns shard 0 and not shard 1.
func withShardZero(t *testing.T, test func(fixture)) {
	for name, newQueue := range map[string]func() requestQueue{
		"priority queue": func() requestQueue { return priorityqueue.New[reconcile.Request]("") },
		"plain queue": func() requestQueue {
			return workqueue.NewTypedRateLimitingQueue(workqueue.DefaultTypedControllerRateLimiter[reconcile.Request]())
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				shards := term.NewShards(layout, term.NewSequence())
				owned := shards.Sequence(0).NewTerm(term.Config{})
				shards.Sequence(0).Begin(owned)
				defer owned.Abort(context.Canceled)
				f, inner := newShardFilter(shards, func(string) bool { return false }), newQueue()
				defer inner.ShutDown()
				queue := f.wrap(inner)
				_, hasPriorities := queue.(priorityqueue.PriorityQueue[reconcile.Request])
				NewWithT(t).Expect(hasPriorities).To(Equal(name == "priority queue"))
				test(fixture{NewWithT(t), f, queue})
			})
		})
	}
}

func (f fixture) queued() (requests []reconcile.Request) {
	time.Sleep(time.Second)
	for synctest.Wait(); f.queue.Len() > 0; synctest.Wait() {
		req, _ := f.queue.Get()
		f.queue.Done(req)
		requests = append(requests, req)
	}
	return requests
}

func (f fixture) gainShardOne() []reconcile.Request { return f.beginFill([]int{1}).end() }

func TestForeignRequestsStayOutUntilTheirShardIsGained(t *testing.T) {
	withShardZero(t, func(f fixture) {
		for number := range 2 {
			f.queue.Add(inShard(number, 0))
			f.queue.AddAfter(inShard(number, 1), time.Millisecond)
			f.queue.AddRateLimited(inShard(number, 2))
		}
		f.Expect(f.queued()).To(ConsistOf(inShard(0, 0), inShard(0, 1), inShard(0, 2)))
		time.Sleep(time.Hour)
		f.Expect(f.gainShardOne()).To(ConsistOf(inShard(1, 0), inShard(1, 1), inShard(1, 2)))
	})
}

func TestAFillQueuesEachKeyOnceAndLetsOtherShardsThrough(t *testing.T) {
	withShardZero(t, func(f fixture) {
		f.queue.Add(inShard(1, 0))
		f.queue.Add(inShard(1, 1))
		fill := f.beginFill([]int{1})
		f.queue.Add(inShard(1, 1))
		f.queue.Add(inShard(1, 1))
		f.queue.Add(inShard(0, 0))
		f.Expect(f.queued()).To(ConsistOf(inShard(0, 0)))
		f.Expect(fill.end()).To(HaveExactElements(inShard(1, 1), inShard(1, 0)))
	})
}

func TestAKeyWhoseObjectHadAnEventIsRepeatedOnlyWhileItIsRecent(t *testing.T) {
	withShardZero(t, func(f fixture) {
		updated, deleted := inShard(1, 0), inShard(1, 1)
		f.queue.Add(updated)
		f.sawObject(updated.NamespacedName, false)
		f.queue.Add(deleted)
		f.sawObject(deleted.NamespacedName, true)
		f.queue.Add(deleted) // for the deletion of its child
		f.Expect(f.gainShardOne()).To(ConsistOf(updated, deleted))
		time.Sleep(recently)
		f.Expect(f.gainShardOne()).To(BeEmpty())
	})
}

func TestMemoryIsBounded(t *testing.T) {
	g, now := NewWithT(t), time.Now()
	churned, lasting := &keyMemory{}, &keyMemory{}
	largest := [2]int{}
	for i := range 4 * maxLasting {
		key := types.NamespacedName{Name: fmt.Sprint(i)}
		now = now.Add(10 * time.Microsecond)
		churned.add(key, now)
		churned.sawObject(key, true)
		lasting.add(key, now)
		largest = [2]int{max(largest[0], len(churned.requests)), max(largest[1], len(lasting.requests))}
	}
	g.Expect(largest[0]).To(BeNumerically("<=", 2*maxRecent))
	g.Expect(churned.forgot).To(BeFalse())
	g.Expect(churned.requests).To(HaveKey(types.NamespacedName{Name: fmt.Sprint(4*maxLasting - 1000)}), "the newest are kept")
	g.Expect(largest[1]).To(BeNumerically("<=", maxLasting*3/2))
	g.Expect(lasting.forgot).To(BeTrue())
}
