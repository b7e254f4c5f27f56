package nsselector_test

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"log"
	"os"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenure-operator/tenure/pkg/nsselector"
)

// This manager serves the team namespaces. In one that leaves, it still finalizes what is deleted.
func Example() {
	namespaces, err := nsselector.New(nsselector.Options{Patterns: []string{"team-*,!team-legacy"}, Watch: nsselector.WatchAuto})
	if err != nil {
		log.Fatal(err)
	}
	mgr, err := ctrl.NewManager(ctrl.GetConfigOrDie(), ctrl.Options{NewCache: namespaces.NewCache})
	if err != nil {
		log.Fatal(err)
	}
	if err := mgr.AddReadyzCheck("namespaces", namespaces.ReadinessCheck()); err != nil {
		log.Fatal(err)
	}
	if err := mgr.Start(ctrl.SetupSignalHandler()); err != nil {
		log.Fatal(err)
	}
}

// This manager cleans up in a namespace as soon as that leaves.
func ExampleHold() {
	namespaces, err := nsselector.New(nsselector.Options{
		Patterns: []string{"team-*,!team-legacy"},
		Hold:     []nsselector.Hold{{Object: &corev1.Service{}, Finalizer: "example.com/cleanup"}},
		Record:   types.NamespacedName{Namespace: "my-system", Name: "my-operator-namespaces"},
	})
	if err != nil {
		log.Fatal(err)
	}
	mgr, err := ctrl.NewManager(ctrl.GetConfigOrDie(), ctrl.Options{NewCache: namespaces.NewCache})
	if err != nil {
		log.Fatal(err)
	}
	if err := namespaces.SetupWithManager(mgr); err != nil {
		log.Fatal(err)
	}

	err = ctrl.NewControllerManagedBy(mgr).
		For(&corev1.Service{}).
		WatchesRawSource(namespaces.Source(servicesIn(mgr.GetClient()))).
		Complete(reconcile.AsReconciler(mgr.GetClient(), &serviceReconciler{mgr.GetClient(), namespaces}))
	if err != nil {
		log.Fatal(err)
	}
	if err := mgr.Start(ctrl.SetupSignalHandler()); err != nil {
		log.Fatal(err)
	}
}

type serviceReconciler struct {
	client.Client
	namespaces *nsselector.Selector
}

func (r *serviceReconciler) Reconcile(ctx context.Context, service *corev1.Service) (reconcile.Result, error) {
	var changed bool
	if service.DeletionTimestamp != nil || !r.namespaces.Selected(service.Namespace) {
		// Clean up here. The namespace is dropped once the last finalizer has gone.
		changed = controllerutil.RemoveFinalizer(service, "example.com/cleanup")
	} else {
		changed = controllerutil.AddFinalizer(service, "example.com/cleanup")
	}
	if !changed {
		return reconcile.Result{}, nil
	}
	return reconcile.Result{}, r.Update(ctx, service)
}

// servicesIn reconciles a namespace's Services when it starts to drain, or is selected again.
func servicesIn(reader client.Reader) func(context.Context, nsselector.NamespaceStatus) []reconcile.Request {
	return func(ctx context.Context, status nsselector.NamespaceStatus) (requests []reconcile.Request) {
		if status.State != nsselector.StateDraining && status.State != nsselector.StateActive {
			return nil
		}
		var services corev1.ServiceList
		if err := reader.List(ctx, &services, client.InNamespace(status.Name)); err != nil {
			return nil // Its state has changed again, so another call follows.
		}
		for _, service := range services.Items {
			requests = append(requests, reconcile.Request{NamespacedName: client.ObjectKeyFromObject(&service)})
		}
		return requests
	}
}

func ExampleNew() {
	_, err := nsselector.New(nsselector.Options{Patterns: []string{"team-"}})
	fmt.Println(err)
	// Output:
	// nsselector: Options.Patterns is not valid: pattern "team-" can never match a namespace: names end with a letter or a digit; for a prefix, add '*'; write names and globs with commas between them, as in payments,team-*,!team-old
}

func ExampleOptions_BindFlags() {
	var opts nsselector.Options
	flags := flag.NewFlagSet("operator", flag.ExitOnError)
	opts.BindFlags(flags)
	_ = flags.Parse([]string{"--namespaces=team-a, team-b,", "--namespace-labels=shard=blue"})

	fmt.Println(opts.Patterns, opts.Labels)
	// Output: [team-a,team-b] shard=blue
}

func ExampleSelector_Select() {
	namespaces, err := nsselector.New(nsselector.Options{Patterns: []string{"team-a"}})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(namespaces.Select([]string{"team-*"}, labels.SelectorFromSet(labels.Set{"tier": "paid"})))
	// Output: <nil>
}

// An empty WATCH_NAMESPACE means all namespaces, as it does for many operators.
func ExampleWatchMode() {
	namespaces, err := nsselector.New(nsselector.Options{
		Patterns: []string{cmp.Or(os.Getenv("WATCH_NAMESPACE"), "*")},
		Watch:    nsselector.WatchAuto,
	})
	fmt.Println(namespaces != nil, err)
	// Output: true <nil>
}

// Secrets are cached in the selected namespaces, and in the operator's own.
func ExampleSelectedNamespaces() {
	var options ctrl.Options
	options.Cache.ByObject = map[client.Object]cache.ByObject{
		&corev1.Secret{}: {Namespaces: map[string]cache.Config{nsselector.SelectedNamespaces: {}, "my-system": {}}},
	}
}

// A second cache has the operator's own Secrets of the same namespaces.
func ExampleSelector_NewCache() {
	namespaces, err := nsselector.New(nsselector.Options{Patterns: []string{"team-*"}})
	if err != nil {
		log.Fatal(err)
	}
	mgr, err := ctrl.NewManager(ctrl.GetConfigOrDie(), ctrl.Options{NewCache: namespaces.NewCache})
	if err != nil {
		log.Fatal(err)
	}
	secrets, err := namespaces.NewCache(mgr.GetConfig(), cache.Options{
		Scheme: mgr.GetScheme(), DefaultLabelSelector: labels.SelectorFromSet(labels.Set{"example.com/managed": "true"}),
	})
	if err != nil {
		log.Fatal(err)
	}
	if err := mgr.Add(secrets); err != nil {
		log.Fatal(err)
	}
}
