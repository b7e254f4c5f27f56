package timers_test

import (
	"context"
	"fmt"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/tenure-operator/tenure/internal/seam"
	"github.com/tenure-operator/tenure/internal/shard"
	ownership "github.com/tenure-operator/tenure/internal/term"
	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/pkg/timers"
)

var _, _ seam.Sharded = &timers.Timer[*widget]{}, &timers.Daemon[*widget]{}

// share stands for the peering of a replica under shards.
type share struct {
	*ownership.Shards
	terms int64
}

func newShare(count int) *share {
	return &share{Shards: ownership.NewShards(shard.Layout{Count: count, By: shard.ByObject}, ownership.NewSequence())}
}

func (s *share) of(key types.NamespacedName) int { return s.Layout().Of(key) }

// namesIn returns n names that fall into a shard.
func (s *share) namesIn(namespace string, number, n int) (names []string) {
	for i := 0; len(names) < n; i++ {
		if name := fmt.Sprint("w", i); s.of(types.NamespacedName{Namespace: namespace, Name: name}) == number {
			names = append(names, name)
		}
	}
	return names
}

func (s *share) gain(numbers ...int) {
	for _, number := range numbers {
		s.terms++
		sequence := s.Sequence(number)
		sequence.Begin(sequence.NewTerm(ownership.Config{Number: s.terms, Grace: time.Minute}))
	}
	s.Announce()
}

// release closes a shard's term, and returns a channel that closes when the shard may move.
func (s *share) release(number int) <-chan struct{} {
	t := s.Sequence(number).Current()
	t.Close(timers.ErrPaused)
	return t.Drained()
}

// runnable starts r as peering does.
func (s *share) runnable(r manager.Runnable) manager.Runnable {
	return manager.RunnableFunc(func(ctx context.Context) error {
		defer func() {
			for number := shard.Leader; number < s.Layout().Count; number++ {
				s.release(number)
			}
		}()
		return r.Start(ownership.WithOwner(ctx, s.Shards))
	})
}

// Get serves the store, which a test may let run ahead of the events.
func (c *scopedCache) Get(_ context.Context, key client.ObjectKey, into client.Object, _ ...client.GetOption) error {
	c.reads.Add(1)
	obj, ok := c.store.objects[key.Name]
	if !ok {
		return apierrors.NewNotFound(testapi.Widgets, key.Name)
	}
	obj.DeepCopyInto(into.(*widget))
	return nil
}

// twoShards returns a share with an object in each of its shards. It owns neither.
func (w *world) twoShards() (s *share, a, b string) {
	s = newShare(2)
	a, b = s.namesIn("ns", 0, 1)[0], s.namesIn("ns", 1, 1)[0]
	w.create(a)
	w.create(b)
	return s, a, b
}

// feeding returns a Runnable that starts a source, and records what it enqueues as calls.
func (w *world) feeding(src source.Source) manager.Runnable {
	return manager.RunnableFunc(func(ctx context.Context) error {
		err := src.Start(ctx, recordingQueue{w: w})
		<-ctx.Done()
		return err
	})
}

type recordingQueue struct {
	workqueue.TypedRateLimitingInterface[reconcile.Request]
	w *world
}

func (q recordingQueue) Add(req reconcile.Request) {
	q.w.calls.add(call{obj: &widget{ObjectMeta: metav1.ObjectMeta{Name: req.Name}}, at: time.Since(q.w.began)})
}

func TestAnObjectRunsOnlyWhileItsShardIsOwned(t *testing.T) {
	for name, build := range map[string]func(*world) manager.Runnable{
		"a timer": func(w *world) manager.Runnable { return w.newTimer(options{Schedule: timers.Every(10 * second)}, nil) },
		"a source": func(w *world) manager.Runnable {
			return w.feeding(must(timers.NewSource(w.mgr, &widget{}, options{Name: w.name, Schedule: timers.Every(10 * second)})))
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(w *world) {
				s, a, b := w.twoShards()
				s.gain(0)
				w.start(s.runnable(build(w)))
				w.sleep(15 * second)
				s.gain(1)
				w.sleep(10 * second)
				w.Expect(w.metric("tasks")).To(BeEquivalentTo(2))
				<-s.release(0)
				w.Expect(w.metric("tasks")).To(BeEquivalentTo(1))
				w.sleep(18 * second)
				s.gain(0)
				w.sleep(5 * second)
				w.Expect(w.times(a)).To(Equal(seconds(0, 10, 20, 43)))
				w.Expect(w.times(b)).To(Equal(seconds(15, 25, 35, 45)))
			})
		})
	}
}

func TestASourceRestsBetweenTheTermsOfALeader(t *testing.T) {
	simulate(t, func(w *world) {
		w.create("a")
		s := newShare(1)
		src := w.feeding(must(timers.NewSource(w.mgr, &widget{}, options{Name: w.name, Schedule: timers.Every(10 * second)})))
		w.start(manager.RunnableFunc(func(ctx context.Context) error { return src.Start(ownership.WithOwner(ctx, s.Sequence(shard.Leader))) }))
		w.sleep(5 * second)
		s.gain(shard.Leader)
		w.sleep(12 * second)
		<-s.release(shard.Leader)
		w.sleep(time.Minute)
		w.Expect(w.times("a")).To(Equal(seconds(5, 15)))
	})
}

func TestTheEndOfAShardsTermTouchesOnlyItsOwnRuns(t *testing.T) {
	simulate(t, func(w *world) {
		s, a, b := w.twoShards()
		var terms journal[int64]
		timer := w.newTimer(options{Schedule: timers.Every(second), Grace: 3 * second}, func(ctx context.Context, obj *widget) error {
			if obj.Name == b {
				return nil
			}
			current, _ := ownership.InfoFrom(ctx)
			terms.add(current.Number)
			return w.block(ctx, obj)
		})
		w.start(s.runnable(timer))
		w.Expect(timer.Status().State).To(Equal(timers.StateInactive))
		w.Expect(timer.RunNow(key(a))).To(MatchError(timers.ErrNotActive))
		s.gain(0, 1)
		w.sleep(0)
		w.Expect(timer.Status()).To(Equal(timers.Status{State: timers.StateActive, Tasks: 2, Running: 1}))

		<-s.release(0)
		w.Expect(time.Since(w.began)).To(Equal(3*second), "the shard moves after the grace")
		w.Expect(w.causes.all()).To(HaveExactElements(MatchError(timers.ErrPaused)))
		w.Expect(timer.RunNow(key(a))).To(MatchError(timers.ErrNotActive))
		w.Expect(timer.RunNow(key(s.namesIn("ns", 1, 2)[1]))).To(MatchError(timers.ErrNoTask))

		s.gain(0)
		w.sleep(second)
		s.Sequence(0).Current().Abort(timers.ErrLeaseLost)
		w.sleep(0)
		w.Expect(w.causes.all()[1:]).To(HaveExactElements(MatchError(timers.ErrLeaseLost)))
		w.sleep(second)
		w.Expect(terms.all()).To(Equal([]int64{1, 3}))
		w.Expect(w.times(b)).To(Equal(seconds(0, 1, 2, 3, 4, 5)))
		w.Expect(timer.Status()).To(Equal(timers.Status{State: timers.StateActive, Tasks: 1}))
	})
}

func TestOnlyTheDaemonsOfAShardThatMovesAreCancelled(t *testing.T) {
	simulate(t, func(w *world) {
		s, a, b := w.twoShards()
		daemon := w.newDaemon(daemonOptions{}, w.block)
		s.gain(0, 1)
		w.start(s.runnable(daemon))
		<-s.release(0)
		w.Expect(time.Since(w.began)).To(BeZero())
		w.Expect(w.causes.all()).To(HaveExactElements(MatchError(timers.ErrPaused)))
		w.Expect(daemon.Task(key(b))).To(HaveField("Running", true))
		w.sleep(second)
		s.gain(0)
		w.sleep(0)
		w.Expect([][]time.Duration{w.times(a), w.times(b)}).To(Equal([][]time.Duration{seconds(0, 1), seconds(0)}))
	})
}

func TestARunThatOutlivesALostShardIsNotOverlapped(t *testing.T) {
	simulate(t, func(w *world) {
		s, a, b := w.twoShards()
		s.gain(0, 1)
		w.start(s.runnable(w.newTimer(options{Schedule: timers.Every(4 * second)}, func(_ context.Context, obj *widget) error {
			if obj.Name == a && time.Since(w.began) == 0 {
				time.Sleep(10 * second)
			}
			return nil
		})))
		s.Sequence(0).Current().Abort(timers.ErrLeaseLost)
		s.gain(0)
		w.sleep(11 * second)
		w.Expect(w.times(a)).To(Equal(seconds(0, 10)))
		w.Expect(w.times(b)).To(Equal(seconds(0, 4, 8)))
	})
}

func TestAGainedObjectWaitsUntilItsEventsHaveReachedTheCache(t *testing.T) {
	simulate(t, func(w *world) {
		s := newShare(1)
		w.create("ran")
		w.create("deleted")
		w.start(s.runnable(w.newTimer(options{Schedule: timers.Every(time.Minute), LastRun: lastRun}, nil)))

		// The last owner's writes are in the cache, and their events are still on their way.
		ran, deleted := w.store.objects["ran"], w.store.objects["deleted"]
		recorded := func(name string) (stale, current *widget) {
			stale = ran.DeepCopy()
			stale.Name = name
			current = stale.DeepCopy()
			current.ResourceVersion, current.Status.LastRun = "9", &metav1.MicroTime{Time: w.began}
			w.store.objects[name] = current
			return stale, current
		}
		_, ranNow := recorded("ran")
		unseen, unseenNow := recorded("unseen")
		delete(w.store.objects, "deleted")
		s.gain(0)
		w.sleep(second)
		w.notify(func(h toolscache.ResourceEventHandler) { h.OnAdd(unseen, false) })
		w.sleep(second)
		w.notify(func(h toolscache.ResourceEventHandler) {
			h.OnUpdate(ran, ranNow)
			h.OnUpdate(unseen, unseenNow)
			h.OnDelete(deleted)
		})
		w.sleep(time.Minute)
		w.Expect(w.times("ran")).To(Equal(seconds(60)))
		w.Expect(w.times("unseen")).To(Equal(seconds(60)))
		w.Expect(w.times("deleted")).To(BeEmpty())
	})
}

func TestAShardGainedAfterItsNamespaceLeftHasNoneOfItsObjects(t *testing.T) {
	simulate(t, func(w *world) {
		s, a, b := w.twoShards()
		s.gain(0)
		w.start(s.runnable(w.newTimer(options{Schedule: timers.Every(second)}, w.block)))
		w.notify(func(h toolscache.ResourceEventHandler) { h.(seam.DepartureHandler).OnNamespaceLeft("ns", seam.Deleted) })
		w.Expect(w.causes.all()).To(HaveExactElements(MatchError(timers.ErrNamespaceLeft)))
		s.gain(1)
		w.sleep(time.Minute)
		w.Expect([]int{len(w.times(a)), len(w.times(b))}).To(Equal([]int{1, 0}))
	})
}

func TestManyShardsShareTheWorkersAndLookAtEachObjectOnce(t *testing.T) {
	simulate(t, func(w *world) {
		const objects, workers = 2000, 4
		s := newShare(shard.MaxCount)
		for i := range objects {
			w.create(fmt.Sprint(i))
		}
		var evaluations, running, most atomic.Int64
		timer := w.newTimer(options{
			Schedule: timers.Every(day), LastRun: lastRun, Workers: workers,
			When: func(*widget) bool { evaluations.Add(1); return true },
		}, func(context.Context, *widget) error {
			if now := running.Add(1); now > workers {
				most.Store(now)
			}
			defer running.Add(-1)
			time.Sleep(time.Millisecond)
			return nil
		})
		w.start(s.runnable(timer))
		for number := range shard.MaxCount {
			s.gain(number)
			if number%64 == 0 {
				w.sleep(time.Millisecond)
			}
		}
		w.sleep(second)
		w.Expect(timer.Status()).To(Equal(timers.Status{State: timers.StateActive, Tasks: objects}))
		w.Expect([]int64{int64(w.calls.count()), evaluations.Load(), w.cache.reads.Load()}).To(HaveEach(BeEquivalentTo(objects)))
		w.Expect(most.Load()).To(BeZero(), "more runs than workers")
		w.Expect(w.store.handlers.count()).To(Equal(1))
	})
}

func TestIdleShardsNeedNoGoroutines(t *testing.T) {
	simulate(t, func(w *world) {
		s := newShare(shard.MaxCount)
		s.gain(0)
		w.start(s.runnable(w.newTimer(options{Schedule: timers.Every(time.Hour)}, nil)))
		w.sleep(time.Minute)
		before := runtime.NumGoroutine()
		for number := 1; number < shard.MaxCount; number++ {
			s.gain(number)
		}
		w.sleep(time.Minute)
		w.Expect(runtime.NumGoroutine() - before).To(BeNumerically("<", shard.MaxCount/10))
	})
}

func TestAShardThatRetiresLetsARunFinishAndStopsItsDaemons(t *testing.T) {
	simulate(t, func(w *world) {
		s, _, _ := w.twoShards()
		s.gain(0)
		retiring := s.Sequence(0).Current()
		w.start(s.runnable(w.newDaemon(daemonOptions{}, w.block)))
		w.sleep(time.Minute)
		w.Expect(w.calls.count()).To(Equal(1))
		w.Expect(retiring.BusyFor()).To(BeZero(), "a daemon would keep every shard from moving")

		var ended journal[error]
		w.start(s.runnable(w.newTimer(options{Name: uniqueName(), Schedule: timers.Every(time.Hour)}, func(ctx context.Context, _ *widget) error {
			time.Sleep(2 * time.Minute)
			ended.add(ctx.Err())
			return nil
		})))
		w.sleep(second)
		w.Expect(retiring.BusyFor()).To(Equal(second))
		retiring.Retire()
		<-retiring.Drained()
		w.Expect(ended.all()).To(HaveExactElements(Succeed()))
	})
}
