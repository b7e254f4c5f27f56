package nsselector_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	logf "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
	"github.com/tenure-operator/tenure/test/bench/report"
)

const kib, mib = 1 << 10, 1 << 20

// BenchmarkNamespaces shares one cluster, which grows from step to step.
// Join compares the time from a label to the first reconcile with a stock cache's from a create. A join needs a
// consistent list, for which the server may wait for etcd. Read alternates batches of Gets and Lists between the sides.
func BenchmarkNamespaces(b *testing.B) {
	s := newSite(b)
	b.Run("Join", s.join)
	b.Run("Read", s.read)
	b.Run("Memory", s.memory)
}

func newSite(b *testing.B) *site {
	logf.SetLogger(logr.Discard())
	klog.SetLogger(logr.Discard())
	return &site{Cluster: tenuretest.New(b, tenuretest.Options{Scheme: testapi.Scheme(), CRDs: testapi.CRDs()})}
}

func median(samples []float64) float64 { return report.Quantile(samples, 0.5) }

func (s *site) join(b *testing.B) {
	s.grow(b, 10)
	labelFew, createFew := s.joinLatency(b)
	s.grow(b, 1000)
	labelMany, createMany := s.joinLatency(b)

	table := report.New("From labelling a namespace to its first reconcile (median of 100)", "stock create-to-reconcile")
	table.Ratio("10 namespaces", "ms", labelFew, createFew, 5)
	table.Ratio("1,000 namespaces", "ms", labelMany, createMany, 5)
	table.Alone("1,000 namespaces over 10", "times", labelMany/labelFew, 1.2)
	table.Print()
}

// joinLatency alternates between labelling a spare namespace and creating an object for a stock cache.
func (s *site) joinLatency(b *testing.B) (label, create float64) {
	spares := s.addSpares(b)
	// The stock cache watches Gadgets, so that neither write wakes the other side. One namespace is its best case.
	tenure, stock := s.newOperator(b, withTenure, s.tenants, &testapi.Widget{}), s.newOperator(b, withStock, 1, &testapi.Gadget{})
	tenure.start()
	defer tenure.stop(b)
	stock.start()
	defer stock.stop(b)
	tenure.await(b, s.tenants)
	tenure.awaitWatches(b, s.tenants)
	stock.await(b, 1)

	const quiet = 10 * time.Millisecond
	var labels, creates []float64
	for _, spare := range spares {
		time.Sleep(quiet)
		began := time.Now()
		check(b, s.setNumber(spare, `"0"`))
		labels = append(labels, report.Millis(tenure.await(b, 1).Sub(began)))

		time.Sleep(quiet)
		gadget := &testapi.Gadget{ObjectMeta: in(tenant(0), "extra")}
		began = time.Now()
		check(b, s.Client().Create(ctx, gadget))
		creates = append(creates, report.Millis(stock.await(b, 1).Sub(began)))

		check(b, s.Client().Delete(ctx, gadget))
		stock.await(b, 1)
	}
	s.unlabel(b, spares)
	return median(labels), median(creates)
}

// addSpares makes 100 namespaces that are not selected. Each joins once, since one that has just left is still watched.
func (s *site) addSpares(b *testing.B) []string {
	names := make([]string, 100)
	s.create(b, 0, len(names), func(n int) []client.Object {
		names[n] = fmt.Sprint("spare-", s.tenants, "-", n)
		return []client.Object{&corev1.Namespace{ObjectMeta: in("", names[n])}, &testapi.Widget{ObjectMeta: in(names[n], "main")}}
	})
	return names
}

func (s *site) unlabel(b *testing.B, names []string) {
	for _, name := range names {
		check(b, s.setNumber(name, "null"))
	}
}

// starts holds one sample of each measure for each start.
type starts struct{ reconciled, watching, cpu, memory, dialled, open []float64 }

const startTenants, startRuns = 1000, 1

var startKinds = []client.Object{&testapi.Widget{}, &testapi.Gadget{}, &corev1.ServiceAccount{}}

// BenchmarkStart gives both sides their informers beforehand. Otherwise the stock cache would add each
// kind one namespace at a time, at 100 ms each. BenchmarkStart/NoLatency gives the README's figure.
func BenchmarkStart(b *testing.B) {
	s := newSite(b)
	s.grow(b, startTenants)
	for _, s.latency = range []latency{
		{}, {beforeReply: 150 * time.Millisecond}, {beforeReply: 900 * time.Millisecond}, {beforeRequest: 900 * time.Millisecond},
	} {
		b.Run(s.latency.name(), func(b *testing.B) {
			var tenure, stock starts
			for range startRuns {
				s.startOnce(b, withTenure, &tenure)
				s.startOnce(b, withStock, &stock)
			}
			table := report.New(fmt.Sprintf("Starting with 1,000 namespaces and 3 kinds, with %s (median of %d)", s.latency, startRuns),
				"stock DefaultNamespaces")
			table.Ratio("to the last first reconcile", "ms", median(tenure.reconciled), median(stock.reconciled), 1)
			table.Info("until every watch is open too", "ms", median(tenure.watching), median(stock.watching))
			table.Info("CPU of the operator until then", "ms", median(tenure.cpu), median(stock.cpu))
			table.Ratio("memory per namespace", "KiB", median(tenure.memory)/startTenants/kib, median(stock.memory)/startTenants/kib, 1.2)
			table.Ratio("connections dialled", "", median(tenure.dialled), median(stock.dialled), 0.25)
			table.Info("connections kept", "", median(tenure.open), median(stock.open))
			table.Print()
		})
	}
}

func (s *site) startOnce(b *testing.B, with side, into *starts) {
	before := report.Memory()
	o := s.newOperator(b, with, startTenants, startKinds...)
	for _, kind := range startKinds {
		_, err := o.GetCache().GetInformer(ctx, kind)
		check(b, err)
	}

	began, cpu := time.Now(), report.CPU()
	o.start()
	defer o.stop(b)
	into.reconciled = append(into.reconciled, report.Millis(o.await(b, len(startKinds)*startTenants).Sub(began)))
	o.awaitWatches(b, len(startKinds)*startTenants)
	into.watching = append(into.watching, report.Millis(time.Since(began)))
	into.cpu = append(into.cpu, report.Millis(report.CPU()-cpu))
	into.memory = append(into.memory, report.Memory()-before)
	dialled, open := o.connections()
	into.dialled, into.open = append(into.dialled, dialled), append(into.open, open)
}

// startCache returns once a cache of the kind has synced and has that many watches.
func (s *site) startCache(b *testing.B, with side, tenants int, kind client.Object, watches int) *operator {
	o := s.newOperator(b, with, tenants)
	informer, err := o.GetCache().GetInformer(ctx, kind)
	check(b, err)
	o.start()
	waitUntil(b, "the informer", informer.HasSynced)
	o.awaitWatches(b, watches)
	return o
}

func (s *site) read(b *testing.B) {
	const tenants, objects = 50, 20
	s.grow(b, tenants)
	s.create(b, 1, objects, func(n int) []client.Object {
		return []client.Object{&testapi.Widget{ObjectMeta: in(tenant(1), fmt.Sprint("more-", n))}}
	})
	tenure, stock := s.startCache(b, withTenure, tenants, &testapi.Widget{}, tenants), s.startCache(b, withStock, tenants, &testapi.Widget{}, tenants)
	defer tenure.stop(b)
	defer stock.stop(b)

	key := client.ObjectKey{Namespace: tenant(1), Name: "main"}
	table := report.New("Cached reads (median of 15 alternating batches)", "stock DefaultNamespaces")
	compare := func(name string, calls int, read func(client.Reader) error) {
		tenureCost, stockCost := readCosts(b, tenure.GetCache(), stock.GetCache(), calls, read)
		table.Ratio(name, "ns", tenureCost, stockCost, 1.2)
	}
	compare("Get", 20000, func(reader client.Reader) error { return reader.Get(ctx, key, &testapi.Widget{}) })
	compare("List of 20 in one namespace", 2000, func(reader client.Reader) error {
		var list testapi.WidgetList
		if err := reader.List(ctx, &list, client.InNamespace(key.Namespace)); err != nil || len(list.Items) == objects {
			return err
		}
		return fmt.Errorf("listed %d objects", len(list.Items))
	})
	table.Print()
}

func (s *site) memory(b *testing.B) {
	const tenants, selected = 1000, 50
	s.grow(b, tenants)
	s.addConfigMaps(b)
	used := func(with side, watches int) float64 {
		before := report.Memory()
		defer s.startCache(b, with, selected, &corev1.ConfigMap{}, watches).stop(b)
		return (report.Memory() - before) / mib
	}
	table := report.New("50 of 1,000 namespaces selected, each with ten ConfigMaps of 2 KiB", "stock cluster-wide")
	table.Info("memory", "MiB", used(withTenure, selected), used(withClusterWide, 1))
	table.Print()
}
