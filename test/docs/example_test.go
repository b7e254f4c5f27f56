package docs

import (
	"context"
	"time"

	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/pkg/await"
	"github.com/tenure-operator/tenure/pkg/nsselector"
	"github.com/tenure-operator/tenure/pkg/peering"
	"github.com/tenure-operator/tenure/pkg/timers"
	"github.com/tenure-operator/tenure/pkg/tokensource"
)

// This file holds the snippets of the pages that belong to no package.

type Widget = testapi.Widget

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func pingWidget(_ context.Context, widget *Widget) error {
	widget.Status.Count++
	return nil
}

func Example_everything() {
	scheme := testapi.Scheme()

	creds := must(tokensource.New(tokensource.File("/var/run/secrets/tokens/api"), tokensource.Options{}))
	cfg := must(creds.Config(ctrl.GetConfigOrDie()))

	namespaces := must(nsselector.New(nsselector.Options{Patterns: []string{"team-*,!team-legacy"}, Watch: nsselector.WatchAuto}))

	mgr := must(peering.NewManager(cfg, ctrl.Options{ // was ctrl.NewManager
		Scheme: scheme, NewCache: namespaces.NewCache,
		LeaderElection: true, LeaderElectionID: "widgets.example.com",
		LeaderElectionReleaseOnCancel: true, // only if main ends when Start returns
	}, peering.Options{}))

	waiter := must(await.New(mgr)) // for await.Until(ctx, waiter, job, await.JobFinished(job))

	ping := must(timers.New(mgr, &Widget{}, pingWidget, timers.Options[*Widget]{
		Name: "ping", Schedule: timers.Every(30 * time.Second), PatchStatus: true,
	}))
	err := mgr.Add(ping) // your builders and reconcilers stay as they are

	defer waiter.Close()
	must(mgr, err)
}

func Example_timer() {
	mgr := must(ctrl.NewManager(ctrl.GetConfigOrDie(), ctrl.Options{}))

	ping, err := timers.New(mgr, &Widget{}, func(ctx context.Context, widget *Widget) error {
		widget.Status.Message = probe(ctx, widget) // written back only if it changed
		return nil
	}, timers.Options[*Widget]{Name: "ping", Schedule: timers.Every(time.Minute), Spread: time.Minute, PatchStatus: true})
	if err == nil {
		err = mgr.Add(ping)
	}

	must(mgr, err)
}

func probe(context.Context, *Widget) string { return "reachable" }

func Example_source() {
	mgr := must(ctrl.NewManager(ctrl.GetConfigOrDie(), ctrl.Options{}))
	var reconciler reconcile.Reconciler

	ticks, err := timers.NewSource(mgr, &Widget{}, timers.Options[*Widget]{Name: "resync", Schedule: timers.Every(time.Minute)})
	if err == nil {
		err = ctrl.NewControllerManagedBy(mgr).For(&Widget{}).WatchesRawSource(ticks).Complete(reconciler)
	}

	must(mgr, err)
}
