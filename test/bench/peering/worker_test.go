package peering_test

import (
	"context"
	"flag"
	"fmt"
	"io"
	"net/http"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"k8s.io/client-go/tools/clientcmd"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/peering"
)

// workerCommand as the first argument makes a replica run runWorker.
const workerCommand = "worker"

// runWorker is a replica with many objects. With --trace it prints the name of each object that it
// reconciles, and otherwise once a second how many reconciles it has finished and how many objects it has.
// With --qualified those names include the namespace.
func runWorker(kubeconfig string) {
	var opts peering.Options
	flags := flag.NewFlagSet(workerCommand, flag.ExitOnError)
	opts.BindFlags(flags)
	kind, namespaces := flags.String("kind", tenure, ""), flags.String("namespaces", "", "")
	wait, requeue, trace := flags.Duration("wait", 0, ""), flags.Duration("requeue", 0, ""), flags.Bool("trace", false, "")
	qualified := flags.Bool("qualified", false, "")
	check(flags.Parse(os.Args[2:]))
	say := func(what string, number int64) { fmt.Println(what, number) }

	cfg, mgrOpts := must(clientcmd.BuildConfigFromFlags("", kubeconfig)), testkit.ManagerOptions(testapi.Scheme())
	cfg.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return listCounter{next, func() { say("list", time.Now().UnixNano()) }}
	})
	if *namespaces != "" {
		mgrOpts.Cache.DefaultNamespaces = map[string]cache.Config{}
		for name := range strings.SplitSeq(*namespaces, ",") {
			mgrOpts.Cache.DefaultNamespaces[name] = cache.Config{}
		}
	}
	mgrOpts.LeaderElection, mgrOpts.LeaderElectionID, mgrOpts.LeaderElectionNamespace = true, opts.Name, opts.Namespace
	mgrOpts.LeaderElectionReleaseOnCancel, mgrOpts.Controller.MaxConcurrentReconciles = true, 4
	var mgr ctrl.Manager
	owns := func(client.ObjectKey) bool { return true }
	if *kind == stock {
		mgrOpts.Controller.EnableWarmup = new(true)
		mgr = must(ctrl.NewManager(cfg, mgrOpts))
	} else {
		sharded := must(peering.NewManager(cfg, mgrOpts, opts))
		mgr, owns = sharded, sharded.Peer().Owns
	}

	var done atomic.Int64
	check(ctrl.NewControllerManagedBy(mgr).For(&testapi.Widget{}).Complete(reconcile.Func(func(_ context.Context, req ctrl.Request) (ctrl.Result, error) {
		if *qualified {
			say(req.String(), time.Now().UnixNano())
		} else if *trace {
			say(req.Name, time.Now().UnixNano())
		}
		time.Sleep(*wait)
		done.Add(1)
		return ctrl.Result{RequeueAfter: *requeue}, nil
	})))
	ctx, cancel := context.WithCancel(ctrl.SetupSignalHandler())
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin) // it closes when the benchmark ends, however that does
		cancel()
	}()
	go func() {
		if !mgr.GetCache().WaitForCacheSync(ctx) {
			return
		}
		must(mgr.GetCache().GetInformer(ctx, &testapi.Widget{}))
		say("started", time.Now().UnixNano())
		for ticks := time.Tick(time.Second); !*trace; <-ticks {
			say("tick", time.Now().UnixNano())
			say("done", done.Load())
			var all testapi.WidgetList
			var own int64
			_ = mgr.GetCache().List(ctx, &all, client.UnsafeDisableDeepCopy) // it fails only on the way out
			for i := range all.Items {
				if owns(client.ObjectKeyFromObject(&all.Items[i])) {
					own++
				}
			}
			say("objects", own)
		}
	}()
	check(mgr.Start(ctx))
}

// listCounter counts the lists of Widgets, be they streamed or in pages.
type listCounter struct {
	http.RoundTripper
	count func()
}

func (c listCounter) RoundTrip(req *http.Request) (*http.Response, error) {
	query := req.URL.Query()
	if strings.HasSuffix(req.URL.Path, "/widgets") && !query.Has("continue") && (!query.Has("watch") || query.Has("sendInitialEvents")) {
		c.count()
	}
	return c.RoundTripper.RoundTrip(req)
}

// spawnWorker starts a replica of runWorker. With shards at 0 it has the built-in election.
func (a *arena) spawnWorker(shards int, args ...string) *replica {
	kind := tenure
	if shards == 0 {
		kind = stock
	}
	return a.start(append([]string{
		workerCommand, "--kind", kind, "--peering-namespace", a.namespace, "--peering-name", a.lock,
		"--peering-shards", strconv.Itoa(shards), "--peering-shard-by=object", "--peering-on-term-end=exit",
	}, args...)...)
}

// figures returns the numbers that a worker has printed after what.
func (r *replica) figures(what string) (numbers []float64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, said := range r.said[what] {
		numbers = append(numbers, float64(said.UnixNano()))
	}
	return numbers
}
