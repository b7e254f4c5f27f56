package feed

import (
	"context"
	"strconv"
	"testing"
	"testing/synctest"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/shard"
	"github.com/tenure-operator/tenure/internal/term"
)

// listener has only the methods that object events call.
type listener struct {
	Handler
	heard []string
}

func (l *listener) OnAdd(obj any, _ bool) { l.note("add", obj) }
func (l *listener) OnUpdate(_, obj any)   { l.note("update", obj) }
func (l *listener) OnDelete(obj any)      { l.note("delete", obj) }

func (l *listener) note(event string, obj any) {
	l.heard = append(l.heard, event+" "+obj.(client.Object).GetResourceVersion())
}

func twoShards() (*term.Shards, *Division) {
	owner := term.NewShards(shard.Layout{Count: 2, By: shard.ByObject}, term.NewSequence())
	return owner, DivisionFrom(term.WithOwner(context.Background(), owner))
}

// objectIn returns a state of one object of the shard.
func objectIn(d *Division, number, version int) client.Object {
	obj := &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Namespace: "team", Name: "w", ResourceVersion: strconv.Itoa(version)}}
	for d.Of(client.ObjectKeyFromObject(obj)) != number {
		obj.Name += "w"
	}
	return obj
}

// subscribe listens to shard 0 until end is called.
func subscribe(r *Router) (l *listener, end func()) {
	l = &listener{}
	ctx, cancel := context.WithCancel(context.Background())
	context.AfterFunc(ctx, r.Subscribe(0, l).Start(ctx))
	synctest.Wait()
	return l, func() {
		cancel()
		synctest.Wait()
	}
}

func TestEachTermHearsOfItsOwnShardAsFromANewInformer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := NewWithT(t)
		_, d := twoShards()
		r := NewRouter(d, nil)
		r.OnAdd(objectIn(d, 0, 1), true)
		r.OnAdd(objectIn(d, 1, 2), true)

		first, end := subscribe(r)
		r.OnUpdate(nil, objectIn(d, 0, 3))
		r.OnDelete(objectIn(d, 1, 4))
		end()
		r.OnUpdate(nil, objectIn(d, 0, 5))

		second, end := subscribe(r)
		r.OnDelete(objectIn(d, 0, 6))
		end()
		g.Expect(first.heard).To(Equal([]string{"add 1", "update 3"}))
		g.Expect(second.heard).To(Equal([]string{"add 5", "delete 6"}))
		g.Expect(r.shards[0].objects).To(BeEmpty())
		g.Expect(r.shards[1].objects).To(BeEmpty())
	})
}

func TestAnObjectWaitsUntilItsEventsHaveReachedTheCache(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := NewWithT(t)
		_, d := twoShards()
		r := NewRouter(d, func(context.Context, types.NamespacedName) (string, error) { return "10", nil })
		r.OnAdd(objectIn(d, 0, 1), true)
		l, end := subscribe(r)
		defer end()
		r.OnUpdate(nil, objectIn(d, 0, 9))
		g.Expect(l.heard).To(BeEmpty())
		r.OnUpdate(nil, objectIn(d, 0, 10))
		g.Expect(l.heard).To(Equal([]string{"add 10"}))
	})
}

func TestAShardDoesNotDrainUntilItsFunctionHasReturned(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := NewWithT(t)
		owner, d := twoShards()
		cancelled, release := make(chan int, 1), make(chan struct{})
		go d.EachTerm(t.Context(), func(ctx context.Context, number int) func() {
			return func() {
				<-ctx.Done()
				cancelled <- number
				<-release
			}
		})
		synctest.Wait()

		gained := owner.Sequence(1).NewTerm(term.Config{Number: 1})
		defer gained.Abort(term.ErrShuttingDown)
		owner.Sequence(1).Begin(gained)
		owner.Announce()
		synctest.Wait()
		g.Expect(cancelled).To(BeEmpty())

		gained.Close(term.ErrPaused)
		g.Expect(<-cancelled).To(Equal(1))
		g.Expect(gained.Drained()).NotTo(BeClosed())
		close(release)
		synctest.Wait()
		g.Expect(gained.Drained()).To(BeClosed())
	})
}
