package nsselector_test

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	logf "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/tenure-operator/tenure/internal/testing/memapi"
	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/nsselector"
	"github.com/tenure-operator/tenure/test/bench/report"
)

// BenchmarkScale measures the operator's own work, so its API server is one in memory.
func BenchmarkScale(b *testing.B) {
	logf.SetLogger(logr.Discard())
	b.Run("IndexedList", indexedList)
	b.Run("Names", literalNames)
}

// populate returns a server with one Secret in each of that many namespaces, and their names.
func populate(tenants int) (server *memapi.Server, names []string) {
	server = memapi.New()
	for n := range tenants {
		names = append(names, tenant(n))
		server.Put("namespaces", memapi.Object{ObjectMeta: in("", tenant(n))})
		server.Put("secrets", memapi.Object{ObjectMeta: in(tenant(n), "main")})
	}
	return server, names
}

// runCache returns once the Secrets have synced, with an index of unique values and one of shared values.
func runCache(b *testing.B, server *memapi.Server, newCache cache.NewCacheFunc) (c cache.Cache, stop func()) {
	c, err := newCache(server.Config(), cache.Options{Mapper: memapi.Mapper()})
	check(b, err)
	check(b, c.IndexField(ctx, &corev1.Secret{}, "owner", func(obj client.Object) []string { return []string{obj.GetNamespace()} }))
	check(b, c.IndexField(ctx, &corev1.Secret{}, "group", func(obj client.Object) []string { return []string{obj.GetNamespace()[:len("tenant-00")]} }))
	stopRun := testkit.Run(c)
	if !c.WaitForCacheSync(ctx) {
		b.Fatal("the cache did not sync")
	}
	return c, func() { check(b, stopRun()) }
}

func newSelector(b *testing.B, opts nsselector.Options) *nsselector.Selector {
	selector, err := nsselector.New(opts)
	check(b, err)
	return selector
}

func indexedList(b *testing.B) {
	server, _ := populate(5000)
	tenure, stopTenure := runCache(b, server, newSelector(b, nsselector.Options{Patterns: []string{"tenant-*"}}).NewCache)
	defer stopTenure()
	stock, stopStock := runCache(b, server, cache.New)
	defer stopStock()

	table := report.New("An indexed List across 5,000 namespaces (median of 15 alternating batches)", "stock cluster-wide")
	compare := func(matches int, field client.MatchingFields) {
		tenureCost, stockCost := readCosts(b, tenure, stock, 10_000/matches, func(reader client.Reader) error {
			var list corev1.SecretList
			if err := reader.List(ctx, &list, field); err != nil || len(list.Items) == matches {
				return err
			}
			return fmt.Errorf("listed %d objects", len(list.Items))
		})
		table.Ratio(fmt.Sprint("matches: ", matches), "ns", tenureCost, stockCost, 2)
	}
	compare(1, client.MatchingFields{"owner": tenant(1234)})
	compare(100, client.MatchingFields{"group": "tenant-12"})
	table.Print()
}

// namesCost is what a selection costs: CPU in milliseconds, and memory in MiB.
type namesCost struct{ start, memory, relabel float64 }

// namesVariable tells a child process what to measure.
const namesVariable = "TENURE_BENCH_NAMES"

func literalNames(b *testing.B) {
	if task := os.Getenv(namesVariable); task != "" {
		var (
			tenants int
			asGlob  bool
		)
		_, err := fmt.Sscan(task, &tenants, &asGlob)
		check(b, err)
		cost := measureNames(b, tenants, asGlob)
		fmt.Println(namesVariable, cost.start, cost.memory, cost.relabel)
		return
	}

	few, many, glob := medianCost(b, 500, false), medianCost(b, 5000, false), medianCost(b, 5000, true)
	table := report.New("5,000 literal names, with one kind (median of 3)", "500 names")
	table.Ratio("CPU from New until every watch is open", "ms", many.start, few.start, 12)
	table.Ratio("memory", "MiB", many.memory, few.memory, 12)
	table.Print()

	table = report.New("A namespace leaves and joins by its label, among 5,000 names", "the same with a glob")
	table.Ratio("CPU", "ms", many.relabel, glob.relabel, 1.5)
	table.Print()
}

func medianCost(b *testing.B, tenants int, asGlob bool) namesCost {
	var starts, memories, relabels []float64
	for range 3 {
		cost := measureInChild(b, tenants, asGlob)
		starts, memories, relabels = append(starts, cost.start), append(memories, cost.memory), append(relabels, cost.relabel)
	}
	return namesCost{median(starts), median(memories), median(relabels)}
}

// measureInChild uses a new process. In this one a small run would reuse the heap and the stacks of a large one.
func measureInChild(b *testing.B, tenants int, asGlob bool) (cost namesCost) {
	child := exec.CommandContext(b.Context(), os.Args[0], "-test.run=^$", "-test.bench=Scale/Names", "-test.benchtime=1x")
	child.Env = append(os.Environ(), fmt.Sprint(namesVariable, "=", tenants, " ", asGlob))
	output, err := child.CombinedOutput()
	if err != nil {
		b.Fatalf("%v: %s", err, output)
	}
	_, figures, _ := strings.Cut(string(output), namesVariable)
	_, err = fmt.Sscan(figures, &cost.start, &cost.memory, &cost.relabel)
	check(b, err)
	return cost
}

func measureNames(b *testing.B, tenants int, asGlob bool) (cost namesCost) {
	server, patterns := populate(tenants)
	if asGlob {
		patterns = []string{"tenant-*"}
	}
	notPaused, err := labels.Parse("!paused")
	check(b, err)

	memory, cpu := report.Memory(), report.CPU()
	selector := newSelector(b, nsselector.Options{Patterns: patterns, Labels: notPaused})
	_, stop := runCache(b, server, selector.NewCache)
	defer stop()
	waitUntil(b, "the watches", func() bool { return server.OpenWatches() == tenants+1 }) // and the record's
	cost.start, cost.memory = report.Millis(report.CPU()-cpu), (report.Memory()-memory)/mib

	const relabels = 100
	cpu = report.CPU()
	for n := range 2 * relabels {
		namespace, selected := memapi.Object{ObjectMeta: in("", tenant(0))}, n%2 == 1
		if !selected {
			namespace.Labels = labels.Set{"paused": "true"}
		}
		server.Put("namespaces", namespace)
		waitUntil(b, "the relabel", func() bool { return selector.Selected(tenant(0)) == selected })
	}
	cost.relabel = report.Millis(report.CPU()-cpu) / relabels
	return cost
}

// readCosts returns the nanoseconds of one read from each side.
func readCosts(b *testing.B, tenure, stock client.Reader, calls int, read func(client.Reader) error) (tenureCost, stockCost float64) {
	var costs [2][]float64
	for batch := range 30 {
		reader, began := []client.Reader{tenure, stock}[batch%2], time.Now()
		for range calls {
			if err := read(reader); err != nil {
				b.Fatal(err)
			}
		}
		costs[batch%2] = append(costs[batch%2], float64(time.Since(began))/float64(calls))
	}
	return median(costs[0]), median(costs[1])
}
