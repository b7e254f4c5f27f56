package nsselector_test

import (
	"flag"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	logf "sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/pkg/nsselector"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
	"github.com/tenure-operator/tenure/test/bench/report"
)

var sharedTenants = flag.Int("tenants", 5000, "How many namespaces the benchmarks of shared watches have. The targets are for the default.")

const stockWithPredicate = "stock cluster-wide"

// startTask is one start of an operator that serves the first tenants.
type startTask struct {
	Tenure bool
	// Selected tenants are told by their labels, unless Star selects all with no look at Namespaces.
	Selected   int
	Star       bool
	ConfigMaps bool
}

// BenchmarkSharedWatches compares WatchShared with a cluster-wide cache whose controllers have a predicate.
func BenchmarkSharedWatches(b *testing.B) {
	logf.SetLogger(logr.Discard())
	klog.SetLogger(logr.Discard())
	if task, cfg := childsTask[startTask](b); cfg != nil {
		printResult(b, measureStart(func() *operator { return task.run(b, cfg) }))
		return
	}
	s := &site{Cluster: tenuretest.New(b, tenuretest.Options{Scheme: testapi.Scheme(), CRDs: testapi.CRDs()})}
	s.grow(b, *sharedTenants)
	b.Run("Everything", s.sharedEverything)
	b.Run("Join", s.sharedJoin)
	b.Run("Relabel", s.sharedRelabel)
	b.Run("Few", s.sharedFew)
}

func below(b *testing.B, tenants int) labels.Selector {
	selector, err := labels.Parse(fmt.Sprint("number<", tenants))
	check(b, err)
	return selector
}

func withSharedWatches(b *testing.B, opts *manager.Options, tenants int) {
	opts.NewCache = newSelector(b, nsselector.Options{Labels: below(b, tenants), Watch: nsselector.WatchShared}).NewCache
}

// run returns once every selected object has been reconciled.
func (t startTask) run(b *testing.B, cfg *rest.Config) *operator {
	kinds, each := startKinds, 3
	if t.ConfigMaps {
		kinds, each = []client.Object{&testapi.Widget{}, &testapi.Gadget{}, &corev1.ConfigMap{}}, 12
	}
	with := withClusterWide
	switch {
	case t.Tenure && t.Star:
		with = func(b *testing.B, opts *manager.Options, _ int) {
			opts.NewCache = newSelector(b, nsselector.Options{Patterns: []string{"*"}, Watch: nsselector.WatchShared}).NewCache
		}
	case t.Tenure:
		with = withSharedWatches
	}
	o := newOperator(b, cfg, latency{}, with, t.Selected)
	selected := func(client.Object) bool { return true }
	if !t.Tenure && !t.Star {
		_, err := o.GetCache().GetInformer(ctx, &corev1.Namespace{})
		check(b, err)
		selector := below(b, t.Selected)
		selected = func(obj client.Object) bool {
			var namespace corev1.Namespace
			err := o.GetCache().Get(ctx, client.ObjectKey{Name: obj.GetNamespace()}, &namespace, client.UnsafeDisableDeepCopy)
			return err == nil && selector.Matches(labels.Set(namespace.Labels))
		}
	}
	o.reconcileAll(b, kinds, predicate.NewPredicateFuncs(selected))
	o.start()
	o.await(b, each*t.Selected)
	return o
}

// footprints returns the medians of three starts of each side.
func (s *site) footprints(b *testing.B, task startTask) (tenure, stock footprint) {
	var samples [2][]footprint
	for run := range 6 {
		task.Tenure = run%2 == 0
		output, err := childCommand(b, s, "BenchmarkSharedWatches", task).Output()
		check(b, err)
		samples[run%2] = append(samples[run%2], parseResult[footprint](b, output))
	}
	medians := func(of []footprint) footprint {
		middle := func(field func(footprint) float64) float64 {
			return median([]float64{field(of[0]), field(of[1]), field(of[2])})
		}
		return footprint{
			Watches: middle(func(f footprint) float64 { return f.Watches }), Goroutines: middle(func(f footprint) float64 { return f.Goroutines }),
			CPU: middle(func(f footprint) float64 { return f.CPU }), Memory: middle(func(f footprint) float64 { return f.Memory }),
			Peak: middle(func(f footprint) float64 { return f.Peak }),
		}
	}
	return medians(samples[0]), medians(samples[1])
}

func (s *site) sharedEverything(b *testing.B) {
	few, _ := s.footprints(b, startTask{Selected: 10})
	for _, star := range []bool{false, true} {
		tenure, stock := s.footprints(b, startTask{Selected: s.tenants, Star: star})
		how := map[bool]string{false: "by label", true: `with "*", beside a cache with no predicate and no Namespaces`}[star]
		table := report.New(fmt.Sprintf("All of %d namespaces selected %s; 3 kinds (median of 3)", s.tenants, how), stockWithPredicate)
		table.Limit("watches", "", tenure.Watches, stock.Watches, stock.Watches+2)
		table.Limit("goroutines, which may be 2 more than with 10 namespaces", "", tenure.Goroutines, stock.Goroutines, few.Goroutines+2)
		table.Ratio("CPU to the last first reconcile", "ms", tenure.CPU, stock.CPU, 1.5)
		table.Ratio("memory", "MiB", tenure.Memory, stock.Memory, 1.3)
		table.Print()
	}
}

func (s *site) addConfigMaps(b *testing.B) {
	s.create(b, 0, s.tenants, func(n int) (objects []client.Object) {
		for i := range 10 {
			objects = append(objects, &corev1.ConfigMap{ObjectMeta: in(tenant(n), fmt.Sprint("config-", i)), Data: map[string]string{"text": strings.Repeat("x", 2*kib)}})
		}
		return objects
	})
}

func (s *site) sharedFew(b *testing.B) {
	s.addConfigMaps(b)
	tenure, stock := s.footprints(b, startTask{Selected: s.tenants / 20, ConfigMaps: true})
	table := report.New(fmt.Sprintf("5%% of %d namespaces selected, each with ten ConfigMaps of 2 KiB; 3 kinds (median of 3)", s.tenants), stockWithPredicate)
	table.Ratio("memory", "MiB", tenure.Memory, stock.Memory, 1.0/5)
	table.Ratio("memory at the peak of the start", "MiB", tenure.Peak, stock.Peak, 1.0/3)
	table.Info("CPU to the last first reconcile", "ms", tenure.CPU, stock.CPU)
	table.Print()
}

func (s *site) setNumber(name, value string) error {
	patch := client.RawPatch(types.MergePatchType, []byte(`{"metadata":{"labels":{"number":`+value+`}}}`))
	return s.Client().Patch(ctx, &corev1.Namespace{ObjectMeta: in("", name)}, patch)
}

// sharedJoin alternates between labelling a spare namespace and creating an object for a stock cache.
func (s *site) sharedJoin(b *testing.B) {
	const quiet = 20 * time.Millisecond
	spares := s.addSpares(b)
	// The stock side reconciles only the Gadget in a namespace that the other does not select.
	tenure, stock := s.newOperator(b, withSharedWatches, s.tenants, startKinds...), s.newOperator(b, withClusterWide, 0)
	stock.reconcileAll(b, []client.Object{&testapi.Gadget{}}, predicate.NewPredicateFuncs(func(obj client.Object) bool { return obj.GetName() == "extra" }))
	tenure.start()
	defer tenure.stop(b)
	stock.start()
	defer stock.stop(b)
	tenure.await(b, len(startKinds)*s.tenants)
	stock.awaitWatches(b, 1)
	stock.GetCache().WaitForCacheSync(ctx)

	var joins, creates []float64
	lists := tenure.lists.Load()
	for _, spare := range spares {
		time.Sleep(quiet)
		began := time.Now()
		check(b, s.setNumber(spare, `"0"`))
		joins = append(joins, report.Millis(tenure.await(b, 1).Sub(began)))

		time.Sleep(quiet)
		extra := &testapi.Gadget{ObjectMeta: in(corev1.NamespaceDefault, "extra")}
		began = time.Now()
		check(b, s.Client().Create(ctx, extra))
		creates = append(creates, report.Millis(stock.await(b, 1).Sub(began)))

		check(b, s.Client().Delete(ctx, extra))
		stock.await(b, 1)
	}
	table := report.New(fmt.Sprintf("From labelling a namespace to its first reconcile, among %d (median of 100)", s.tenants), "stock create-to-reconcile")
	table.Ratio("time", "ms", median(joins), median(creates), 2)
	table.Alone("lists for each kind", "", float64(tenure.lists.Load()-lists)/float64(len(spares)*len(startKinds)), 1)
	table.Print()
	s.unlabel(b, spares)
}

func (s *site) sharedRelabel(b *testing.B) {
	joining := s.tenants * 2 / 5
	residents := s.tenants - joining
	o := s.newOperator(b, withSharedWatches, residents, startKinds...)
	o.start()
	defer o.stop(b)
	o.await(b, len(startKinds)*residents)

	others := make(chan struct{}, 1<<16)
	note := func(obj any) {
		if object, ok := obj.(client.Object); !ok || object.GetNamespace() < tenant(residents) {
			others <- struct{}{}
		}
	}
	for _, kind := range startKinds {
		informer, err := o.GetCache().GetInformer(ctx, kind)
		check(b, err)
		registration, err := informer.AddEventHandler(toolscache.ResourceEventHandlerDetailedFuncs{
			AddFunc: func(obj any, initial bool) {
				if !initial {
					note(obj)
				}
			},
			UpdateFunc: func(_, obj any) { note(obj) },
			DeleteFunc: note,
		})
		check(b, err)
		waitUntil(b, "the handler", registration.HasSynced)
	}
	relabel := func(value func(n int) string) *errgroup.Group {
		var all errgroup.Group
		for worker := range 16 {
			all.Go(func() (err error) {
				for n := residents + worker; n < s.tenants && err == nil; n += 16 {
					err = s.setNumber(tenant(n), value(n))
				}
				return err
			})
		}
		return &all
	}

	began, lists := time.Now(), o.lists.Load()
	patches := relabel(func(int) string { return `"0"` })
	took := o.await(b, len(startKinds)*joining).Sub(began)
	check(b, patches.Wait())
	table := report.New(fmt.Sprintf("Labelling %d namespaces at once, which took %.1f s to the last first reconcile", joining, took.Seconds()), "-")
	table.Alone("requests a second, after a burst of 50", "", float64(o.lists.Load()-lists-50)/took.Seconds(), 200)
	table.Alone("events in other namespaces", "", float64(len(others)), 0)
	table.Print()
	check(b, relabel(func(n int) string { return fmt.Sprintf(`"%d"`, n) }).Wait())
}
