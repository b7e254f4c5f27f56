package nsselector_test

import (
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	logf "sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/tenure-operator/tenure/pkg/nsselector"
	"github.com/tenure-operator/tenure/test/bench/report"
)

const peakTenants, secretSize = 20, 256 * kib

// peakTask is one start of an operator that caches the Secrets of the first tenants.
type peakTask struct {
	Tenure, Strips    bool
	Watch             nsselector.WatchMode
	Selected, Secrets int
}

// BenchmarkPeakOfAStart measures processes that start beside 10 and then 100 MiB of Secrets. It needs Linux.
// The figure is peak resident memory. The stock cache ends with the same contents, from one streaming list.
func BenchmarkPeakOfAStart(b *testing.B) {
	logf.SetLogger(logr.Discard())
	klog.SetLogger(logr.Discard())
	if task, cfg := childsTask[peakTask](b); cfg != nil {
		printResult(b, task.run(b, cfg))
		return
	}
	s := newSite(b)
	s.grow(b, peakTenants)
	const few, many = 2, 20 // in each namespace
	cases := []struct {
		name  string
		task  peakTask
		small float64
	}{
		{name: "per-namespace, stripped", task: peakTask{Strips: true, Selected: peakTenants}},
		{name: "shared, stripped", task: peakTask{Strips: true, Selected: peakTenants, Watch: nsselector.WatchShared}},
		{name: "per-namespace, 5% selected", task: peakTask{Selected: 1}},
		{name: "shared, 5% selected", task: peakTask{Selected: 1, Watch: nsselector.WatchShared}},
		{name: "per-namespace, all whole", task: peakTask{Selected: peakTenants}},
		{name: "shared, all whole", task: peakTask{Selected: peakTenants, Watch: nsselector.WatchShared}},
	}
	s.addSecrets(b, 0, few)
	for n, each := range cases {
		cases[n].small = s.medianPeak(b, each.task, true, few)
	}
	s.addSecrets(b, few, many)

	table := report.New("Peak resident memory of a start, with 100 MiB of Secrets in 20 namespaces (median of 5)", "stock with the same contents")
	growth := report.New("The same peak", "with 10 MiB")
	for _, each := range cases {
		peak := s.medianPeak(b, each.task, true, many)
		table.Ratio(each.name, "MiB", peak, s.medianPeak(b, each.task, false, many), 1.2)
		growth.Ratio(each.name, "MiB", peak, each.small, 12)
	}
	table.Print()
	growth.Print()
}

func (s *site) addSecrets(b *testing.B, first, end int) {
	s.create(b, 0, peakTenants, func(n int) (objects []client.Object) {
		for i := first; i < end; i++ {
			objects = append(objects, &corev1.Secret{ObjectMeta: in(tenant(n), fmt.Sprint("secret-", i)), Data: map[string][]byte{"key": make([]byte, secretSize)}})
		}
		return objects
	})
}

func (s *site) medianPeak(b *testing.B, task peakTask, tenure bool, secrets int) float64 {
	task.Tenure, task.Secrets = tenure, secrets
	peaks := make([]float64, 5)
	for n := range peaks {
		output, err := childCommand(b, s, "BenchmarkPeakOfAStart", task).Output()
		check(b, err)
		peaks[n] = parseResult[float64](b, output)
	}
	return median(peaks)
}

// run gives the stock cache its best case: one watch, of the cluster or of the only namespace.
func (t peakTask) run(b *testing.B, cfg *rest.Config) float64 {
	o := newOperator(b, cfg, latency{}, func(b *testing.B, opts *manager.Options, tenants int) {
		if t.Strips {
			opts.Cache.DefaultTransform = report.StripSecret
		}
		switch {
		case t.Tenure:
			opts.NewCache = newSelector(b, nsselector.Options{Labels: below(b, tenants), Watch: t.Watch}).NewCache
		case tenants < peakTenants:
			withStock(b, opts, tenants)
		}
	}, t.Selected)
	o.reconcileAll(b, []client.Object{&corev1.Secret{}})
	o.start()
	o.await(b, t.Selected*t.Secrets)
	time.Sleep(100 * time.Millisecond)
	peak, err := report.PeakResident(os.Getpid())
	check(b, err)
	return peak
}
