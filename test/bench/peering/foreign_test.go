package peering_test

import (
	"context"
	goruntime "runtime"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	toolscache "k8s.io/client-go/tools/cache"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/peering"
	"github.com/tenure-operator/tenure/test/bench/report"
)

// scriptedWatch stands in for the server's events, since it would take hours to create a million Widgets.
type scriptedWatch struct {
	toolscache.Lister
	events *watch.FakeWatcher
}

func (s scriptedWatch) Watch(metav1.ListOptions) (watch.Interface, error) { return s.events, nil }
func (scriptedWatch) IsWatchListSemanticsUnSupported() bool               { return true }

// BenchmarkForeignKeys measures one of two replicas, whose controller hears of every object.
func BenchmarkForeignKeys(b *testing.B) {
	cluster, events := newCluster(b), watch.NewFakeWithOptions(watch.FakeOptions{ChannelSize: 100})
	opts := testkit.ManagerOptions(testapi.Scheme())
	opts.LeaderElection, opts.LeaderElectionID, opts.LeaderElectionNamespace = true, lockName, "default"
	settings := peering.Options{Shards: 64, ShardBy: peering.ShardByObject, Sharded: "widget"}
	other := must(peering.NewManager(cluster.Config(), opts, settings))
	opts.Cache.NewInformer = func(given toolscache.ListerWatcher, obj runtime.Object, resync time.Duration, indexers toolscache.Indexers) toolscache.SharedIndexInformer {
		return toolscache.NewSharedIndexInformer(scriptedWatch{given, events}, obj, resync, indexers)
	}
	mgr := must(peering.NewManager(cluster.Config(), opts, settings))
	var last atomic.Pointer[string]
	var bare reconcile.Reconciler = reconcile.Func(func(context.Context, ctrl.Request) (ctrl.Result, error) { return ctrl.Result{}, nil })
	check(ctrl.NewControllerManagedBy(mgr).For(&testapi.Widget{}).Complete(reconcile.Func(func(_ context.Context, req ctrl.Request) (ctrl.Result, error) {
		last.Store(&req.Name)
		return ctrl.Result{}, nil
	})))
	for _, each := range []ctrl.Manager{other, mgr} {
		stop := testkit.Run(each)
		defer func() { check(stop()) }()
	}
	peer := mgr.Peer()
	for status := range peer.Changes(b.Context()) {
		if len(status.Shards) == settings.Shards/2 {
			break
		}
	}

	serial := 0
	nextKey := func(own bool) types.NamespacedName {
		for {
			serial++
			if key := (types.NamespacedName{Namespace: "default", Name: "widget-" + strconv.Itoa(serial)}); peer.Owns(key) == own {
				return key
			}
		}
	}
	live := func(key types.NamespacedName) {
		widget := &testapi.Widget{ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name, UID: types.UID(key.Name), ResourceVersion: strconv.Itoa(serial)}}
		events.Add(widget)
		events.Delete(widget)
	}
	// heapAfter lets thousands of foreign objects come and go, each thousand followed by one that shows when they have been handled.
	heapAfter := func(thousands int) float64 {
		for range thousands {
			for range 1000 {
				live(nextKey(false))
			}
			marker := nextKey(true)
			for live(marker); last.Load() == nil || *last.Load() != marker.Name; {
				time.Sleep(time.Millisecond)
			}
		}
		var stats goruntime.MemStats
		goruntime.GC()
		goruntime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc) / (1 << 20)
	}
	early, late := heapAfter(200), heapAfter(800)

	table := report.New("Shards: the gate, and foreign keys", "after 200,000")
	table.Ratio("heap after a million foreign objects have come and gone", "MiB", late, early, 1.1)
	own := ctrl.Request{NamespacedName: nextKey(true)}
	table.Alone("added to a reconcile", "ns", nanosPerCall(b, peer.Gate(bare), own, 0)-nanosPerCall(b, bare, own, 0), 1000)
	table.Print()
}
