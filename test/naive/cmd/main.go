// Command cmd runs the naive operator under peering, for the chaos run. It takes the flags that the
// rig gives to the reference operator, and logs each of the operator's events.
package main

import (
	"errors"
	"flag"
	"os"

	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"

	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/pkg/nsselector"
	"github.com/tenure-operator/tenure/pkg/peering"
	"github.com/tenure-operator/tenure/pkg/tokensource"
	"github.com/tenure-operator/tenure/test/naive"
)

type options struct {
	manager    ctrl.Options
	peering    peering.Options
	namespaces nsselector.Options
	token      tokensource.Options
	log        zap.Options
	naive      naive.Options
}

func main() {
	opts := options{manager: ctrl.Options{Scheme: testapi.Scheme(), LeaderElectionID: "naive", LeaderElectionReleaseOnCancel: true}}
	flag.StringVar(&opts.manager.Metrics.BindAddress, "metrics-bind-address", "0", "The address of the metrics endpoint, or 0 for none.")
	flag.StringVar(&opts.manager.HealthProbeBindAddress, "health-probe-bind-address", "0", "The address of the probes, or 0 for none.")
	flag.StringVar(&opts.manager.PprofBindAddress, "pprof-bind-address", "0", "The address of the profiler, or 0 for none.")
	flag.BoolVar(&opts.manager.LeaderElection, "leader-elect", false, "Elect one active replica.")
	flag.DurationVar(&opts.naive.StepGap, "step-gap", 0, "How long work stays half done.")
	flag.BoolVar(&opts.naive.UseElected, "use-elected", false, "Also run code that waits for Elected.")
	outageFile := flag.String("outage-file", "", "While this file exists, the backend is down and every probe fails.")
	opts.peering.BindFlags(flag.CommandLine)
	opts.namespaces.BindFlags(flag.CommandLine)
	opts.token.BindFlags(flag.CommandLine)
	opts.log.BindFlags(flag.CommandLine)
	flag.Parse()

	logger := zap.New(zap.UseFlagOptions(&opts.log))
	ctrl.SetLogger(logger)
	klog.SetLogger(logger)
	opts.naive.Identity = opts.peering.Identity
	opts.naive.Report = func(e naive.Event) {
		logger.Info(e.Kind, "uid", e.Parent, "term", e.Term, "slot", e.Slot, "child", e.Child)
	}
	opts.naive.Backend = func() error {
		if _, err := os.Stat(*outageFile); err == nil {
			return errors.New("the backend is down")
		}
		return nil
	}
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
	credentials, err := tokensource.New(tokensource.File(opts.token.File), opts.token)
	if err != nil {
		return err
	}
	cfg, err = credentials.Config(cfg)
	if err != nil {
		return err
	}
	if len(opts.namespaces.Patterns) > 0 {
		namespaces, err := nsselector.New(opts.namespaces)
		if err != nil {
			return err
		}
		opts.manager.NewCache = namespaces.NewCache
	}
	mgr, err := peering.NewManager(cfg, opts.manager, opts.peering)
	if err != nil {
		return err
	}
	if err := errors.Join(mgr.Add(credentials), naive.Add(mgr, opts.naive)); err != nil {
		return err
	}
	return mgr.Start(ctrl.SetupSignalHandler())
}
