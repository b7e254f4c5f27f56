package peering_test

import (
	"context"
	"flag"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenure-operator/tenure/pkg/peering"
)

var reconciler = reconcile.Func(func(context.Context, ctrl.Request) (ctrl.Result, error) { return ctrl.Result{}, nil })

func ExampleNewManager() {
	var opts peering.Options
	opts.BindFlags(flag.CommandLine)
	flag.Parse()

	mgr, err := peering.NewManager(ctrl.GetConfigOrDie(), ctrl.Options{ // was ctrl.NewManager
		LeaderElection:                true,
		LeaderElectionID:              "widgets.example.com",
		LeaderElectionReleaseOnCancel: true, // only if main ends when Start returns
	}, opts)
	if err != nil {
		panic(err)
	}
	if err := mgr.AddHealthzCheck("peering", mgr.Peer().LivenessCheck()); err != nil {
		panic(err)
	}
	if err := ctrl.NewControllerManagedBy(mgr).For(&corev1.ConfigMap{}).Complete(reconciler); err != nil {
		panic(err)
	}
	if err := mgr.Start(ctrl.SetupSignalHandler()); err != nil {
		panic(err)
	}
}

func ExampleNew() {
	mgr, err := ctrl.NewManager(ctrl.GetConfigOrDie(), ctrl.Options{})
	if err != nil {
		panic(err)
	}

	peer, err := peering.New(mgr, peering.Options{Name: "widgets.example.com", Priority: 10, ReleaseOnCancel: true})
	if err != nil {
		panic(err)
	}
	if err := mgr.Add(peer); err != nil {
		panic(err)
	}
	err = ctrl.NewControllerManagedBy(peer.Manager()).For(&corev1.ConfigMap{}).Complete(reconciler)
	if err != nil {
		panic(err)
	}
}

func migrate(context.Context) error { return nil }

func ExampleEachTerm() {
	mgr, err := peering.NewManager(ctrl.GetConfigOrDie(), ctrl.Options{}, peering.Options{OnTermEnd: peering.TermEndPause})
	if err != nil {
		panic(err)
	}

	if err := mgr.Add(peering.Once(migrate)); err != nil {
		panic(err)
	}
	err = mgr.Add(peering.EachTerm(func(ctx context.Context) error {
		term, _ := peering.TermFrom(ctx)
		fmt.Println("sweeping in term", term)
		<-ctx.Done()
		return nil // the Lease is released only after this
	}))
	if err != nil {
		panic(err)
	}
}

type sweeper struct{}

// Restartable lets the peer call Start once per term.
func (sweeper) Restartable() bool { return true }

func (sweeper) Start(ctx context.Context) error {
	term, _ := peering.TermFrom(ctx)
	fmt.Println("sweeping in term", term)
	<-ctx.Done()
	fmt.Println("stopped:", context.Cause(ctx))
	return nil // the Lease is released only after this
}

func ExampleFreeze() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	cfg := ctrl.GetConfigOrDie()

	lease := types.NamespacedName{Namespace: "widgets-system", Name: "widgets.example.com"}
	err := peering.Freeze(ctx, cfg, lease, peering.FreezeOptions{Duration: 30 * time.Minute, Reason: "restoring a backup"})
	if err != nil {
		panic(err)
	}
	// No replica works here.
	if err := peering.Resume(ctx, cfg, lease); err != nil {
		panic(err)
	}
}

// A standalone peer needs no cluster, and this one makes no request.
func Example_standalone() {
	mgr, err := peering.NewManager(&rest.Config{}, ctrl.Options{
		Metrics: metricsserver.Options{BindAddress: "0"},
	}, peering.Options{})
	if err != nil {
		panic(err)
	}
	if err := mgr.Add(sweeper{}); err != nil {
		panic(err)
	}

	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	go func() {
		for status := range mgr.Peer().Changes(ctx) {
			if status.State == peering.StateActive {
				stop()
			}
		}
	}()
	if err := mgr.Start(ctx); err != nil {
		panic(err)
	}
	// Output:
	// sweeping in term 0
	// stopped: the manager is shutting down
}

func ExampleOptions_shards() {
	opts := peering.Options{Sharded: "widget", Singletons: "address-allocator"}
	opts.BindFlags(flag.CommandLine)
	flag.Parse() // with --peering-shards=64

	mgr, err := peering.NewManager(ctrl.GetConfigOrDie(), ctrl.Options{LeaderElection: true, LeaderElectionID: "widgets.example.com"}, opts)
	if err != nil {
		panic(err)
	}
	fmt.Println(mgr.Peer().Owns(types.NamespacedName{Namespace: "team-a", Name: "front-door"}))
}
