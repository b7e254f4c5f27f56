package docs

import (
	"context"
	"flag"
	"log"
	"time"

	"golang.org/x/time/rate"
	batchv1 "k8s.io/api/batch/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/pkg/await"
	"github.com/tenure-operator/tenure/pkg/nsselector"
	"github.com/tenure-operator/tenure/pkg/peering"
	"github.com/tenure-operator/tenure/pkg/timers"
	"github.com/tenure-operator/tenure/pkg/tokensource"
)

// This file holds the manual's snippets that are not taken from a package's examples.

type Widget = testapi.Widget

var (
	scheme     = testapi.Scheme()
	reconciler reconcile.Reconciler
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func backUp(context.Context, *Widget) error { return nil }

func deleteBackups(context.Context, *Widget) error { return nil }

func probe(context.Context, *Widget) string { return "reachable" }

func Example_readme() {
	mgr, err := peering.NewManager(ctrl.GetConfigOrDie(), ctrl.Options{ // was ctrl.NewManager
		Scheme: scheme, LeaderElection: true, LeaderElectionID: "widgets.example.com",
		LeaderElectionReleaseOnCancel: true, // safe because nothing runs after Start
	}, peering.Options{})
	check(err)
	check(ctrl.NewControllerManagedBy(mgr).For(&Widget{}).Complete(reconciler)) // as before

	backup, err := timers.New(mgr, &Widget{}, backUp, timers.Options[*Widget]{
		Name: "backup", Schedule: timers.Every(24 * time.Hour), Spread: 24 * time.Hour, Timeout: time.Hour,
	})
	check(err)
	check(mgr.Add(backup))
	check(mgr.Start(ctrl.SetupSignalHandler())) // check exits on an error
}

func Example_timer() {
	mgr := must(ctrl.NewManager(ctrl.GetConfigOrDie(), ctrl.Options{}))

	backup, err := timers.New(mgr, &Widget{}, backUp, timers.Options[*Widget]{
		Name: "backup", Schedule: timers.Every(24 * time.Hour), Spread: 24 * time.Hour, Timeout: time.Hour,
		Finalizer: "example.com/backup", OnDelete: deleteBackups,
		PatchStatus: true, Controls: true,
	})
	check(err)
	check(mgr.Add(backup))
}

func Example_windows() {
	mgr := must(ctrl.NewManager(ctrl.GetConfigOrDie(), ctrl.Options{}))

	backup, err := timers.New(mgr, &Widget{}, backUp, timers.Options[*Widget]{
		Name: "backup", Schedule: timers.Every(24 * time.Hour), Spread: 24 * time.Hour,
		Windows: []timers.Window{
			{Start: "0 22 * * *", Length: 8 * time.Hour, Zone: time.UTC},
			{Start: "0 0 L * *", Length: 24 * time.Hour, Zone: time.UTC, Deny: true},
		},
		Limiter: rate.NewLimiter(1, 1),
	})
	check(err)
	check(mgr.Add(backup))
}

func Example_source() {
	mgr := must(ctrl.NewManager(ctrl.GetConfigOrDie(), ctrl.Options{}))

	resync, err := timers.NewTickSource(mgr, &Widget{}, timers.Options[*Widget]{
		Name: "resync", Schedule: timers.Every(time.Hour), Spread: time.Hour, Controls: true,
	})
	check(err)
	check(ctrl.NewControllerManagedBy(mgr).For(&Widget{}).WatchesRawSource(resync).Complete(resync.Reconciler(reconciler)))
}

func Example_fromRequeueAfter() {
	mgr := must(ctrl.NewManager(ctrl.GetConfigOrDie(), ctrl.Options{}))

	ping, err := timers.New(mgr, &Widget{}, func(ctx context.Context, widget *Widget) error {
		widget.Status.Message = probe(ctx, widget) // written back only if it changed
		return nil
	}, timers.Options[*Widget]{Name: "ping", Schedule: timers.Every(time.Minute), Spread: time.Minute, PatchStatus: true})
	check(err)
	check(mgr.Add(ping))
}

func Example_peering() {
	var opts peering.Options
	opts.BindFlags(flag.CommandLine)
	flag.Parse()

	mgr, err := peering.NewManager(ctrl.GetConfigOrDie(), ctrl.Options{ // was ctrl.NewManager
		LeaderElection: true, LeaderElectionID: "widgets.example.com",
		LeaderElectionReleaseOnCancel: true, // only if main ends when Start returns
	}, opts)
	check(err)
	check(mgr.AddHealthzCheck("peering", mgr.Peer().LivenessCheck()))
	check(ctrl.NewControllerManagedBy(mgr).For(&Widget{}).Complete(reconciler))
	check(mgr.Start(ctrl.SetupSignalHandler()))
}

func Example_namespaces() {
	namespaces, err := nsselector.New(nsselector.Options{Patterns: []string{"team-*,!team-legacy"}, Watch: nsselector.WatchAuto})
	check(err)
	mgr, err := ctrl.NewManager(ctrl.GetConfigOrDie(), ctrl.Options{NewCache: namespaces.NewCache})
	check(err)
	check(namespaces.SetupWithManager(mgr))
	check(mgr.AddReadyzCheck("namespaces", namespaces.ReadinessCheck()))
}

func Example_token() {
	creds, err := tokensource.New(tokensource.File("/var/run/secrets/tokens/api"), tokensource.Options{})
	check(err)
	cfg, err := creds.Config(ctrl.GetConfigOrDie())
	check(err)
	mgr, err := ctrl.NewManager(cfg, ctrl.Options{})
	check(err)
	check(mgr.Add(creds)) // optional: refreshes the token while the operator is idle
	check(mgr.AddReadyzCheck("token", creds.ReadinessCheck()))
}

func Example_wait() {
	mgr := must(ctrl.NewManager(ctrl.GetConfigOrDie(), ctrl.Options{}))

	waiter, err := await.New(mgr) // its waits end when mgr stops
	check(err)

	migrate := func(ctx context.Context, job *batchv1.Job) error {
		if err := mgr.GetClient().Create(ctx, job); err != nil {
			return err
		}
		ctx, cancel := context.WithTimeout(ctx, 6*time.Hour)
		defer cancel()
		return await.Until(ctx, waiter, job, await.JobFinished(job))
	}
	check(migrate(context.Background(), &batchv1.Job{}))
}
