package nsselector_test

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"os"
	"testing"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	logf "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/nsselector"
	"github.com/tenure-operator/tenure/pkg/peering"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
	"github.com/tenure-operator/tenure/test/bench/report"
)

const followedShards = 64

// replicaTask is one of several sharded processes.
type replicaTask struct {
	Election string
	Replicas int
	Watch    nsselector.WatchMode
	Follow   bool
}

// cached is what a replica holds. Memory is in MiB.
type cached struct{ Objects, Memory float64 }

// BenchmarkFollowShards compares what each of four processes caches with one that caches the whole selection.
func BenchmarkFollowShards(b *testing.B) {
	logf.SetLogger(logr.Discard())
	klog.SetLogger(logr.Discard())
	if task, cfg := childsTask[replicaTask](b); cfg != nil {
		task.run(b, cfg)
		return
	}
	const tenants = 1000
	s := &site{Cluster: tenuretest.New(b, tenuretest.Options{Scheme: testapi.Scheme(), CRDs: testapi.CRDs()})}
	s.grow(b, tenants)
	s.addConfigMaps(b)
	for mode, name := range []string{nsselector.WatchPerNamespace: "per-namespace", nsselector.WatchShared: "shared"} {
		whole := s.fullestReplica(b, replicaTask{Election: name + "-whole", Replicas: 1, Watch: nsselector.WatchMode(mode)})
		fullest := s.fullestReplica(b, replicaTask{Election: name, Replicas: 4, Watch: nsselector.WatchMode(mode), Follow: true})
		table := report.New("The fullest of 4 replicas that follow 64 shards; 1,000 namespaces with ten ConfigMaps of 2 KiB; "+name+" watches", "the whole")
		table.Ratio("cached objects", "", fullest.Objects, whole.Objects, 0.3)
		table.Info("memory", "MiB", fullest.Memory, whole.Memory)
		table.Print()
	}
}

// fullestReplica starts the processes, and asks each for its figures once all have their even shares.
func (s *site) fullestReplica(b *testing.B, task replicaTask) (fullest cached) {
	inputs, outputs := make([]io.WriteCloser, task.Replicas), make([]*bufio.Reader, task.Replicas)
	for n := range task.Replicas {
		child := childCommand(b, s, "BenchmarkFollowShards", task)
		var err error
		inputs[n], err = child.StdinPipe()
		check(b, err)
		output, err := child.StdoutPipe()
		check(b, err)
		outputs[n] = bufio.NewReader(output)
		check(b, child.Start())
		defer func() {
			_ = child.Process.Kill() // It may have failed already.
			_ = child.Wait()
		}()
	}
	nextResult := func(output *bufio.Reader) []byte {
		for {
			line, err := output.ReadBytes('\n')
			check(b, err)
			if bytes.Contains(line, []byte(taskVariable)) {
				return line
			}
		}
	}
	for _, output := range outputs {
		nextResult(output)
	}
	var total float64
	for n, input := range inputs {
		_, err := fmt.Fprintln(input)
		check(b, err)
		own := parseResult[cached](b, nextResult(outputs[n]))
		total, fullest = total+own.Objects, cached{max(fullest.Objects, own.Objects), max(fullest.Memory, own.Memory)}
	}
	if total != float64(10*s.tenants) {
		b.Fatalf("the replicas cache %v of %d objects", total, 10*s.tenants)
	}
	return fullest
}

// run prints one result when it has its share, and its figures when the parent sends a line.
func (t replicaTask) run(b *testing.B, cfg *rest.Config) {
	before := report.Memory()
	cfg.QPS = -1
	opts := testkit.ManagerOptions(testapi.Scheme())
	opts.LeaderElection, opts.LeaderElectionID, opts.LeaderElectionNamespace = true, t.Election, metav1.NamespaceDefault
	opts.NewCache = newSelector(b, nsselector.Options{Patterns: []string{"tenant-*"}, Watch: t.Watch, FollowShards: t.Follow}).NewCache
	mgr, err := peering.NewManager(cfg, opts, peering.Options{Shards: followedShards})
	check(b, err)
	_, err = mgr.GetCache().GetInformer(ctx, &corev1.ConfigMap{})
	check(b, err)
	testkit.Run(mgr)
	hasShare := func() bool { return len(mgr.Peer().Status().Shards) == followedShards/t.Replicas }
	waitUntil(b, "an even share", hasShare)
	printResult(b, true)

	parent := bufio.NewReader(os.Stdin)
	_, err = parent.ReadString('\n')
	check(b, err)
	time.Sleep(2 * time.Second)
	waitUntil(b, "an even share", hasShare)
	memory := (report.Memory() - before) / mib
	var list corev1.ConfigMapList
	check(b, mgr.GetCache().List(ctx, &list, nsselector.AllowPartial(), client.UnsafeDisableDeepCopy))
	printResult(b, cached{Objects: float64(len(list.Items)), Memory: memory})
	_, _ = io.Copy(io.Discard, parent) // Its shards must stay until the others have answered.
}
