package nsselector_test

import (
	"flag"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/testing/memapi"
	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/nsselector"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
)

var raceSeeds = flag.Uint64("race-seeds", 12, "How many seeds the simulation of joins and leaves runs.")

// ledger rebuilds a cache's contents from its events, and notes any that is doubled, out of order or out of date.
type ledger struct {
	mirror
	// newest outlasts a namespace's leaving. Only the handler's goroutine uses it.
	newest map[client.ObjectKey]uint64
}

func newLedger() *ledger {
	return &ledger{mirror: mirror{versions: map[client.ObjectKey]string{}}, newest: map[client.ObjectKey]uint64{}}
}

func (l *ledger) advance(item any, mayRepeat bool) {
	obj := item.(client.Object)
	key := client.ObjectKeyFromObject(obj)
	version, err := strconv.ParseUint(obj.GetResourceVersion(), 10, 64)
	if err != nil || version < l.newest[key] || version == l.newest[key] && !mayRepeat {
		l.add(fmt.Sprintf("out of date: %s at %d after %d", key, version, l.newest[key]))
	}
	l.newest[key] = version
}

func (l *ledger) OnAdd(obj any, initial bool) {
	l.advance(obj, true) // Its namespace may have come back.
	l.mirror.OnAdd(obj, initial)
}

func (l *ledger) OnUpdate(old, obj any) {
	l.advance(obj, false)
	l.mirror.OnUpdate(old, obj)
}

func (l *ledger) OnDelete(obj any) {
	if tombstone, ok := obj.(toolscache.DeletedFinalStateUnknown); ok {
		obj = tombstone.Obj
	}
	l.advance(obj, true)
	l.newest[client.ObjectKeyFromObject(obj.(client.Object))]++ // That very version must not return.
	l.mirror.OnDelete(obj)
}

func (*ledger) OnNamespaceDeselected(string) {}

// versionsIn lists, and returns the objects of the namespaces that pass the test.
func versionsIn(reader client.Reader, list client.ObjectList, wanted func(namespace string) bool) (map[client.ObjectKey]string, error) {
	if err := reader.List(ctx, list); err != nil {
		return nil, err
	}
	versions := map[client.ObjectKey]string{}
	return versions, meta.EachListItem(list, func(item runtime.Object) error {
		if obj := item.(client.Object); wanted(obj.GetNamespace()) {
			versions[client.ObjectKeyFromObject(obj)] = obj.GetResourceVersion()
		}
		return nil
	})
}

func anyNamespace(string) bool { return true }

// jitter delays requests, replies and each read of a watch by a random time.
type jitter struct {
	next http.RoundTripper
	mu   sync.Mutex
	rand *rand.Rand
}

func (j *jitter) pause() {
	j.mu.Lock()
	delay := time.Duration(j.rand.ExpFloat64() * float64(20*time.Millisecond))
	j.mu.Unlock()
	time.Sleep(delay)
}

func (j *jitter) RoundTrip(r *http.Request) (*http.Response, error) {
	j.pause()
	reply, err := j.next.RoundTrip(r)
	j.pause()
	if err == nil && r.URL.Query().Has("watch") {
		reply.Body = laggingBody{reply.Body, j}
	}
	return reply, err
}

type laggingBody struct {
	io.ReadCloser
	jitter *jitter
}

func (b laggingBody) Read(into []byte) (int, error) {
	defer b.jitter.pause()
	return b.ReadCloser.Read(into)
}

// race makes random changes to the Pods, the selection, the watches and the permissions.
type race struct {
	*simulation
	*rand.Rand
	teams                 int
	selected              map[string]bool
	everything, mayRefuse bool
	refused               atomic.Bool // the cluster-wide list and watch
}

func (r *race) step() {
	namespace, name := team(r.IntN(r.teams)), objectNames[r.IntN(len(objectNames))]
	switch roll := r.IntN(100); {
	case roll < 50:
		r.server.Put("pods", object(namespace, name))
	case roll < 70 && r.server.Get("pods", namespace, name).Name != "":
		r.server.Delete("pods", namespace, name)
	case roll < 70:
		r.server.Put("secrets", object(namespace, name))
	case roll < 90 && !r.selected[namespace]:
		r.selected[namespace] = true
	case roll < 90:
		delete(r.selected, namespace)
	case roll < 92:
		for n := range r.teams {
			r.selected[team(n)] = true
		}
	case roll < 94:
		r.selected = map[string]bool{"none": true}
	case roll < 96:
		r.everything = !r.everything
	case roll < 97:
		r.server.EndWatches()
	case roll < 98:
		r.refused.Store(r.mayRefuse && !r.refused.Load())
	default:
		r.server.Restart() // A watch that is behind gets a 410.
	}
	patterns := slices.Collect(maps.Keys(r.selected))
	if r.everything {
		patterns = []string{"*"}
	}
	r.Expect(r.Select(patterns, nil)).To(Succeed())
	time.Sleep(time.Duration(r.IntN(3)*r.IntN(30)) * time.Millisecond)
}

func TestJoinsAndLeavesThatRaceWithChangesEndInTheServersList(t *testing.T) {
	testkit.LongSimulation(t)
	for seed := range *raceSeeds {
		random := rand.New(rand.NewPCG(seed, 0))
		teams := []int{3, 3, 8, 120}[seed%4]
		simulate(t, teams, func(s *simulation) {
			mode, blind := []nsselector.WatchMode{nsselector.WatchShared, nsselector.WatchAuto, nsselector.WatchPerNamespace}[seed%3], random.IntN(2) == 0
			r := &race{simulation: s, Rand: random, teams: teams, mayRefuse: mode == nsselector.WatchAuto, selected: map[string]bool{"none": true}}
			blind = blind && mode != nsselector.WatchPerNamespace
			s.server.Intercept(func(request memapi.Request, _ *http.Request) error {
				if request.Resource == "namespaces" && blind || request.Resource == "pods" && request.Namespace == "" && r.refused.Load() {
					return errRefused
				}
				return nil
			})
			s.transport = &jitter{next: s.server, rand: rand.New(rand.NewPCG(seed, 1))}
			s.start(nsselector.Options{Patterns: []string{"none"}, Watch: mode}, threeKinds[:2]...)
			informer, err := s.cache.GetInformer(s.ctx, &corev1.Pod{})
			s.Expect(err).NotTo(HaveOccurred())
			heard := newLedger()
			s.Expect(informer.AddEventHandler(heard)).Error().NotTo(HaveOccurred())
			server, err := client.New(s.server.Config(), client.Options{Mapper: memapi.Mapper()})
			s.Expect(err).NotTo(HaveOccurred())

			for range 3 {
				for range 120 {
					r.step()
				}
				r.refused.Store(false)
				s.pass(time.Minute)

				want, err := versionsIn(server, &corev1.PodList{}, func(namespace string) bool { return r.everything || r.selected[namespace] })
				s.Expect(err).NotTo(HaveOccurred())
				s.Expect(versionsIn(s.cache, &corev1.PodList{}, anyNamespace)).To(Equal(want), "seed %d", seed)
				s.Expect(heard.contents()).To(Equal(want), "seed %d", seed)
				s.Expect(heard.all()).NotTo(ContainElement(HavePrefix("out of")), "seed %d", seed)
				s.Expect(s.count(nsselector.StateActive)).To(Equal(len(s.Namespaces())), "seed %d", seed)
			}
		})
	}
}

var _ = inBothModes("Joins and leaves that race with changes and 410s", func() {
	It("end in the server's own list, with no event lost, doubled or out of date", Serial, func() {
		w := world{Rand: rand.New(rand.NewPCG(uint64(GinkgoRandomSeed()), 3))}
		anchor := newNamespace() // It keeps a watch open.
		selected := map[string]bool{anchor: true}
		for range 3 {
			w.namespaces = append(w.namespaces, newUnselectedNamespace())
		}
		proxy, watches := proxyFor(everywhere), tenuretest.Match{Verbs: []string{"watch"}, Path: "/gadgets"}
		op, heard := newOperator(proxy.Config(), nsselector.Options{Labels: inGroup(), SyncTimeout: patient}), newLedger()
		must(must(op.cache.GetInformer(ctx, &testapi.Gadget{})).AddEventHandler(heard))
		op.start()
		churn := func() {
			for range 25 {
				gadget := &testapi.Gadget{ObjectMeta: objectMeta(pick(w, w.namespaces...), pick(w, objectNames...))}
				switch roll := w.IntN(10); {
				case roll < 3 && selected[gadget.Namespace]:
					unlabel(gadget.Namespace)
					delete(selected, gadget.Namespace)
				case roll < 3:
					label(gadget.Namespace)
					selected[gadget.Namespace] = true
				case roll < 5:
					Expect(client.IgnoreNotFound(admin.Delete(ctx, gadget))).To(Succeed())
				case apierrors.IsAlreadyExists(admin.Create(ctx, gadget)):
					setValue(gadget, fmt.Sprint(w.Int()))
				}
			}
		}

		for round := range 3 {
			proxy.DelayReply(tenuretest.Match{Verbs: []string{"list"}, Path: "/gadgets"}, time.Duration(w.IntN(100))*time.Millisecond)
			proxy.Lag(watches, time.Duration(w.IntN(100))*time.Millisecond)
			churn()
			proxy.Heal()
			marker := &testapi.Gadget{ObjectMeta: objectMeta(anchor, fmt.Sprint("round-", round))}
			Expect(admin.Create(ctx, marker)).To(Succeed()) // A watch that has had an event resumes, and so gets the 410.
			Eventually(heard.contents).Should(HaveKey(client.ObjectKeyFromObject(marker)))
			Eventually(open(proxy, watches)).ShouldNot(BeZero())
			Expect(proxy.ExpireWatches(ctx, watches, churn)).To(Succeed())
			churn()

			want := must(versionsIn(admin, &testapi.GadgetList{}, func(namespace string) bool { return selected[namespace] }))
			Eventually(versionsIn).WithArguments(op.cache, &testapi.GadgetList{}, anyNamespace).Should(Equal(want))
			Eventually(heard.contents).Should(Equal(want))
			Expect(heard.all()).NotTo(ContainElement(HavePrefix("out of")))
		}
		Expect(proxy.Answered(watches, http.StatusGone)).NotTo(BeZero())
	})
})
