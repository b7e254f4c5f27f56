// Command manager is Tenure's reference operator. It rotates Secrets, and shows where each of
// Tenure's packages goes in an ordinary controller-runtime program.
package main

import (
	"errors"
	"flag"
	"os"
	_ "time/tzdata" // spec.timeZone must work in an image that has no zone files

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	_ "k8s.io/client-go/plugin/pkg/client/auth" // for kubeconfigs with an auth provider, such as OIDC
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"

	"github.com/tenure-operator/tenure/api/v1alpha1"
	"github.com/tenure-operator/tenure/controllers"
	"github.com/tenure-operator/tenure/pkg/nsselector"
	"github.com/tenure-operator/tenure/pkg/peering"
	"github.com/tenure-operator/tenure/pkg/tokensource"
	// +kubebuilder:scaffold:imports
)

type options struct {
	manager    ctrl.Options
	peering    peering.Options
	namespaces nsselector.Options
	token      tokensource.Options
	log        zap.Options
}

func main() {
	opts := options{manager: ctrl.Options{Scheme: newScheme(), LeaderElectionID: "rotation.tenure.dev", LeaderElectionReleaseOnCancel: true}}
	opts.peering.OnTermEnd = peering.TermEndPause // nothing here outlives a term
	flag.StringVar(&opts.manager.Metrics.BindAddress, "metrics-bind-address", "0", "The address of the metrics endpoint, or 0 for none.")
	flag.StringVar(&opts.manager.HealthProbeBindAddress, "health-probe-bind-address", ":8081", "The address of the probes, or 0 for none.")
	flag.StringVar(&opts.manager.PprofBindAddress, "pprof-bind-address", "0", "The address of the profiler, or 0 for none.")
	flag.BoolVar(&opts.manager.LeaderElection, "leader-elect", false, "Elect one active replica. Without it, this one always is.")
	opts.peering.BindFlags(flag.CommandLine)
	opts.namespaces.BindFlags(flag.CommandLine)
	opts.token.BindFlags(flag.CommandLine)
	opts.log.BindFlags(flag.CommandLine)
	flag.Parse()

	logger := zap.New(zap.UseFlagOptions(&opts.log))
	ctrl.SetLogger(logger)
	klog.SetLogger(logger)
	if err := run(opts); err != nil {
		logger.Error(err, "The operator failed")
		os.Exit(1)
	}
}

func run(opts options) error {
	cfg, err := ctrl.GetConfig()
	if err != nil {
		return err
	}
	// Other people's Secrets stay out of the cache.
	owned, err := labels.Parse(v1alpha1.OwnerLabel)
	if err != nil {
		return err
	}
	opts.manager.Cache.ByObject = map[client.Object]cache.ByObject{&corev1.Secret{}: {Label: owned}}

	// With --token-file, that token is the only credential.
	var credentials *tokensource.Credentials
	if opts.token.File != "" {
		credentials, err = tokensource.New(tokensource.File(opts.token.File), opts.token)
		if err != nil {
			return err
		}
		cfg, err = credentials.Config(cfg)
		if err != nil {
			return err
		}
	}

	// With --namespaces or --namespace-labels, the cache follows them. Otherwise it is cluster-wide.
	var namespaces *nsselector.Selector
	reconciler := &controllers.RotationReconciler{Selected: func(string) bool { return true }}
	if len(opts.namespaces.Patterns) > 0 || opts.namespaces.Labels != nil {
		opts.namespaces.Hold = []nsselector.Hold{{Object: &v1alpha1.Rotation{}, Finalizer: v1alpha1.Finalizer}}
		namespaces, err = nsselector.New(opts.namespaces)
		if err != nil {
			return err
		}
		opts.manager.NewCache, reconciler.Selected = namespaces.NewCache, namespaces.Selected
	}

	mgr, err := peering.NewManager(cfg, opts.manager, opts.peering)
	if err != nil {
		return err
	}
	reconciler.Client = mgr.GetClient()
	err = errors.Join(
		reconciler.SetupWithManager(mgr),
		mgr.AddHealthzCheck("peering", mgr.Peer().LivenessCheck()),
		mgr.AddReadyzCheck("peering", mgr.Peer().ReadinessCheck()),
	)
	if credentials != nil {
		err = errors.Join(err, mgr.Add(credentials), mgr.AddReadyzCheck("token", credentials.ReadinessCheck()))
	}
	if namespaces != nil {
		err = errors.Join(err, namespaces.SetupWithManager(mgr), mgr.AddReadyzCheck("namespaces", namespaces.ReadinessCheck()))
	}
	if err != nil {
		return err
	}
	// +kubebuilder:scaffold:builder

	return mgr.Start(ctrl.SetupSignalHandler())
}

func newScheme() *runtime.Scheme {
	scheme := runtime.NewScheme()
	utilruntime.Must(clientgoscheme.AddToScheme(scheme))
	utilruntime.Must(v1alpha1.AddToScheme(scheme))
	// +kubebuilder:scaffold:scheme
	return scheme
}
