package parity

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/tenure-operator/tenure/internal/catchup"
	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/nsselector"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
)

var (
	firstSeed = flag.Uint64("seed", 1, "The first seed of the barrier's property test.")
	seeds     = flag.Uint64("seeds", 2, "How many seeds that test runs.")
)

// barrierCaches all keep only the objects that are served.
var barrierCaches = map[string]func(o *manager.Options, namespace string){
	"a label selector": func(o *manager.Options, _ string) { o.Cache.DefaultLabelSelector = served.AsSelector() },
	"a filter, and a transform that strips versions": func(o *manager.Options, _ string) {
		o.Cache.NewInformer = testkit.FilteringInformer(func(obj client.Object) bool { return served.AsSelector().Matches(labels.Set(obj.GetLabels())) })
		o.Cache.DefaultTransform = func(obj any) (any, error) {
			obj.(client.Object).SetResourceVersion("")
			return obj, nil
		}
	},
	"nsselector, per namespace": selecting(nsselector.WatchPerNamespace),
	"nsselector, shared":        selecting(nsselector.WatchShared),
}

func selecting(mode nsselector.WatchMode) func(*manager.Options, string) {
	return func(o *manager.Options, namespace string) {
		o.Cache.DefaultNamespaces, o.Cache.DefaultLabelSelector = nil, served.AsSelector()
		o.NewCache = must(nsselector.New(nsselector.Options{Patterns: []string{namespace}, Watch: mode})).NewCache
	}
}

// scribe makes random writes. It never uses a name twice, and counts each object's writes in its spec.
type scribe struct {
	random    *rand.Rand
	namespace string
	live      []*testapi.Widget
	// states has the state of each object after each of its writes.
	states map[string][]objectState
}

type objectState struct{ visible bool }

func (s *scribe) write(ctx context.Context) {
	GinkgoHelper()
	choice := s.random.IntN(10)
	if choice < 4 || len(s.live) == 0 {
		obj := &testapi.Widget{ObjectMeta: metav1.ObjectMeta{Namespace: s.namespace, Name: fmt.Sprint("w", len(s.states)), Labels: maps.Clone(served)}}
		obj.Spec.Value = "0"
		Expect(admin.Create(ctx, obj)).To(Succeed())
		s.live, s.states[obj.Name] = append(s.live, obj), []objectState{{visible: true}}
		return
	}
	// The newest is picked most often, so that objects come and go between two barriers.
	i := min(s.random.IntN(2*len(s.live)), len(s.live)-1)
	obj, visible := s.live[i], choice < 6
	if choice < 7 {
		obj.Spec.Value, obj.Labels = strconv.Itoa(len(s.states[obj.Name])), nil
		if visible {
			obj.Labels = maps.Clone(served)
		}
		Expect(admin.Update(ctx, obj)).To(Succeed())
	} else {
		Expect(admin.Delete(ctx, obj)).To(Succeed())
		s.live = slices.Delete(s.live, i, i+1)
	}
	s.states[obj.Name] = append(s.states[obj.Name], objectState{visible: visible})
}

// olderThan returns what cached shows that is older than an earlier copy of states.
func (s *scribe) olderThan(earlier map[string][]objectState, cached []testapi.Widget) (stale []string) {
	for name, then := range earlier {
		since := len(then) - 1
		i := slices.IndexFunc(cached, func(obj testapi.Widget) bool { return obj.Name == name })
		switch {
		case i >= 0 && must(strconv.Atoi(cached[i].Spec.Value)) < since:
			stale = append(stale, fmt.Sprintf("%s is at write %s of %d", name, cached[i].Spec.Value, since))
		case i < 0 && !slices.Contains(s.states[name][since:], objectState{visible: false}):
			stale = append(stale, name+" is missing")
		}
	}
	return stale
}

var _ = Describe("After the barrier, a cache shows nothing older than the server did before it", func() {
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		It(fmt.Sprint("with seed ", seed), func(ctx SpecContext) {
			var playing sync.WaitGroup
			defer playing.Wait()
			for name, configure := range barrierCaches {
				playing.Go(func() {
					defer GinkgoRecover()
					playBarriers(ctx, name, configure, rand.New(rand.NewPCG(seed, 0)))
				})
			}
		})
	}
})

func playBarriers(ctx context.Context, name string, configure func(*manager.Options, string), random *rand.Rand) {
	s := &scribe{random: random, namespace: must(cluster.NewNamespace(ctx, "barrier", nil)), states: map[string][]objectState{}}
	proxy := must(cluster.NewProxy(tenureUser.Config()))
	defer proxy.Close()
	o := testkit.ManagerOptions(testapi.Scheme())
	o.Cache.DefaultNamespaces = map[string]cache.Config{s.namespace: {}}
	configure(&o, s.namespace)
	tracker := catchup.Install(&o)
	mgr := must(manager.New(proxy.Config(), o))
	must(mgr.GetCache().GetInformer(ctx, &testapi.Widget{}))
	stop := testkit.Run(mgr)
	defer func() { Expect(stop()).To(Succeed()) }()
	Expect(mgr.GetCache().WaitForCacheSync(ctx)).To(BeTrue())
	staleSince := func(earlier map[string][]objectState) []string {
		var list testapi.WidgetList
		Expect(mgr.GetCache().List(ctx, &list)).To(Succeed())
		return s.olderThan(earlier, list.Items)
	}

	wasBehind := false
	for range 6 {
		delay := time.Duration(100+random.IntN(400)) * time.Millisecond
		fault := proxy.Lag(tenuretest.Match{Verbs: []string{"watch"}, Path: parents.Path}, delay)
		for range 1 + random.IntN(20) {
			s.write(ctx)
		}
		before := maps.Clone(s.states)
		wasBehind = wasBehind || len(staleSince(before)) > 0
		passed := make(chan error, 1)
		go func() {
			passed <- tracker.Wait(ctx, catchup.WaitOptions{Patience: patience, OnProgress: func(catchup.Progress) {}, OnList: func(error) {}})
		}()
		for range random.IntN(2) * random.IntN(10) {
			s.write(ctx)
		}
		Expect(<-passed).To(Succeed(), name)
		Consistently(staleSince, delay+100*time.Millisecond, time.Millisecond).WithArguments(before).Should(BeEmpty(), name)
		fault.Heal()
	}
	Expect(wasBehind).To(BeTrue(), "the watch never lagged with %s", name)
}
