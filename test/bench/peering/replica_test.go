// Package peering_test measures peering beside the built-in election. Each replica is a process.
package peering_test

import (
	"bufio"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/peering"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
	"github.com/tenure-operator/tenure/test/bench/report"
)

const (
	// childVariable holds the path of a kubeconfig, and makes the test binary a replica.
	childVariable = "TENURE_PEERING_BENCH_CHILD"
	lockName      = "bench"
	// busyWidget is reconciled every 5 ms, so that an overlap would show.
	busyWidget = "widget"

	tenure, stock = "tenure", "stock"
)

func TestMain(m *testing.M) {
	ctrl.SetLogger(logr.Discard())
	klog.SetLogger(logr.Discard())
	if kubeconfig := os.Getenv(childVariable); kubeconfig != "" {
		if os.Args[1] == workerCommand {
			runWorker(kubeconfig)
		} else {
			runReplica(kubeconfig)
		}
		return
	}
	m.Run()
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// runReplica prints what it does, with the time. Both kinds have a warm cache, default timings and a release.
func runReplica(kubeconfig string) {
	var opts peering.Options
	flags := flag.NewFlagSet("replica", flag.ExitOnError)
	opts.BindFlags(flags)
	kind := flags.String("kind", tenure, "")
	deletes := flags.Bool("deletes", false, "")
	secrets := flags.String("secrets", "", "")
	check(flags.Parse(os.Args[1:]))
	say := func(what string) { fmt.Println(what, time.Now().UnixNano()) }

	cfg := must(clientcmd.BuildConfigFromFlags("", kubeconfig))
	mgrOpts := testkit.ManagerOptions(testapi.Scheme())
	mgrOpts.Cache.DefaultNamespaces = map[string]cache.Config{opts.Namespace: {}}
	mgrOpts.LeaderElection, mgrOpts.LeaderElectionID, mgrOpts.LeaderElectionNamespace = true, opts.Name, opts.Namespace
	mgrOpts.LeaderElectionReleaseOnCancel = true
	if *secrets == strippedSecrets {
		mgrOpts.Cache.DefaultTransform = report.StripSecret
	}
	var mgr ctrl.Manager
	if *kind == stock {
		mgrOpts.Controller.EnableWarmup = new(true)
		mgr = must(ctrl.NewManager(cfg, mgrOpts))
	} else {
		own := must(peering.NewManager(cfg, mgrOpts, opts))
		go func() {
			for status := range own.Peer().Changes(context.Background()) {
				say(string(status.State))
			}
		}()
		mgr = own
	}
	watching := ctrl.NewControllerManagedBy(mgr).For(&testapi.Widget{})
	if *secrets != "" {
		watching.Owns(&corev1.Secret{})
	}

	var first sync.Once
	check(watching.Complete(reconcile.Func(func(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
		first.Do(func() {
			say("begin")
			if *deletes {
				scratch := &testapi.Widget{ObjectMeta: metav1.ObjectMeta{Namespace: opts.Namespace, GenerateName: "scratch-"}}
				check(errors.Join(mgr.GetClient().Create(ctx, scratch), mgr.GetClient().Delete(ctx, scratch)))
			}
		})
		if req.Name != busyWidget {
			return ctrl.Result{}, nil
		}
		say("begin")
		defer say("end")
		return ctrl.Result{RequeueAfter: 5 * time.Millisecond}, nil
	})))
	// This warm-up ends on a line of input, so that the benchmark knows when a replica turns ready.
	released := make(chan struct{})
	check(mgr.Add(heldWarmup{released}))
	ctx, cancel := context.WithCancel(ctrl.SetupSignalHandler())
	go func() {
		_, _ = bufio.NewReader(os.Stdin).ReadString('\n')
		close(released)
		_, _ = io.Copy(io.Discard, os.Stdin) // it closes when the benchmark ends, however that does
		cancel()
	}()
	go func() {
		if mgr.GetCache().WaitForCacheSync(ctx) {
			must(mgr.GetCache().GetInformer(ctx, &testapi.Widget{}))
			if *secrets != "" {
				must(mgr.GetCache().GetInformer(ctx, &corev1.Secret{}))
			}
			say("started")
		}
	}()
	if err := mgr.Start(ctx); !errors.Is(err, peering.ErrPaused) {
		check(err)
	}
}

type heldWarmup struct{ released <-chan struct{} }

func (w heldWarmup) Warmup(context.Context) error { <-w.released; return nil }
func (heldWarmup) Start(context.Context) error    { return nil }
func (heldWarmup) Restartable() bool              { return true }

// arena is one election with one Widget to reconcile.
type arena struct {
	b         *testing.B
	kind      string
	namespace string
	lock      string
	cfg       *rest.Config
	// deletes makes each holder delete an object.
	deletes bool
	// args are further flags for each replica.
	args []string
}

func newCluster(b *testing.B) *tenuretest.Cluster {
	return tenuretest.New(b, tenuretest.Options{Scheme: testapi.Scheme(), CRDs: testapi.CRDs()})
}

func newArena(b *testing.B, cluster *tenuretest.Cluster, kind string) *arena {
	a := &arena{b: b, kind: kind, lock: lockName, namespace: must(cluster.NewNamespace(b.Context(), kind, nil)), cfg: cluster.Config()}
	widget := &testapi.Widget{}
	widget.Namespace, widget.Name = a.namespace, busyWidget
	check(cluster.Client().Create(b.Context(), widget))
	return a
}

type replica struct {
	*os.Process
	input  io.Writer
	exited chan struct{}

	mu   sync.Mutex
	said map[string][]time.Time
}

// spawn returns a replica that is ready.
func (a *arena) spawn(priority int) *replica {
	r := a.spawnUnready(priority)
	r.finishWarmup()
	return r
}

func (a *arena) spawnUnready(priority int) *replica {
	return a.start(append([]string{"--kind", a.kind, "--peering-namespace", a.namespace, "--peering-name", a.lock,
		"--peering-priority", strconv.Itoa(priority), "--deletes=" + strconv.FormatBool(a.deletes)}, a.args...)...)
}

func (a *arena) start(args ...string) *replica {
	kubeconfig := filepath.Join(a.b.TempDir(), "kubeconfig")
	check(tenuretest.WriteKubeconfig(kubeconfig, a.cfg))
	cmd := exec.Command(must(os.Executable()), args...)
	cmd.Env, cmd.Stderr = append(os.Environ(), childVariable+"="+kubeconfig), os.Stderr
	r := &replica{input: must(cmd.StdinPipe()), exited: make(chan struct{}), said: map[string][]time.Time{}}
	lines := bufio.NewScanner(must(cmd.StdoutPipe()))
	check(cmd.Start())
	r.Process = cmd.Process
	go func() {
		defer close(r.exited)
		for lines.Scan() {
			what, at, _ := strings.Cut(lines.Text(), " ")
			r.mu.Lock()
			r.said[what] = append(r.said[what], time.Unix(0, must(strconv.ParseInt(at, 10, 64))))
			r.mu.Unlock()
		}
		_ = cmd.Wait() // some are killed
	}()
	a.b.Cleanup(r.kill)
	r.first("started", time.Time{})
	return r
}

func (r *replica) finishWarmup() { must(fmt.Fprintln(r.input)) }

func (r *replica) kill() {
	_ = r.Kill() // it may have exited
	<-r.exited
}

// first waits for the first time after since that the replica said what.
func (r *replica) first(what string, since time.Time) time.Time {
	for range 18_000 {
		if times := r.times(what, since); len(times) > 0 {
			return times[0]
		}
		time.Sleep(10 * time.Millisecond)
	}
	panic("the replica never said " + what)
}

func (r *replica) times(what string, since time.Time) []time.Time {
	r.mu.Lock()
	defer r.mu.Unlock()
	i, _ := slices.BinarySearchFunc(r.said[what], since, time.Time.Compare)
	return slices.Clone(r.said[what][i:])
}
