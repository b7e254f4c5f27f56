// Command demo starts a local control plane and the reference operator. It then plays eight scenes
// and checks each, or with --dev leaves both running. It never touches another cluster.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/go-logr/logr"
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/tenure-operator/tenure/internal/testing/rig"
)

// exitInterrupted is what a shell reports for a command that Ctrl-C ended.
const exitInterrupted = 130

func main() {
	flags := flag.NewFlagSet("demo", flag.ExitOnError)
	operator := flags.String("operator", "", "The path of the reference operator. It is built if this is empty.")
	dev := flags.Bool("dev", false, "Leave the cluster and the operator running until Ctrl-C.")
	replicas := flags.Int("replicas", 1, "With --dev, how many replicas to run. Several share the work as shards.")
	_ = flags.Parse(os.Args[1:])
	if *replicas < 1 || *replicas > devShards {
		fmt.Fprintf(os.Stderr, "--replicas (REPLICAS) is %d; set it from 1 to %d\n", *replicas, devShards)
		os.Exit(2)
	}
	ctrl.SetLogger(logr.Discard())
	klog.SetLogger(logr.Discard())

	// Signals stay caught to the end, so that a second Ctrl-C cannot cut the clean-up short.
	ctx, _ := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	show := playCases
	if *dev {
		show = func(ctx context.Context, r *rig.Rig) error { return serve(ctx, r, *replicas) }
	}
	switch err := run(ctx, *operator, show); {
	case err == nil:
	case ctx.Err() != nil:
		fmt.Fprintln(os.Stderr, "\nInterrupted. Everything that was started has been stopped.")
		os.Exit(exitInterrupted)
	default:
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(ctx context.Context, operator string, show func(context.Context, *rig.Rig) error) error {
	fmt.Println("Starting etcd, kube-apiserver and kube-controller-manager")
	r, err := rig.Start(ctx, rig.Options{Operator: operator})
	if err != nil {
		return err
	}
	return errors.Join(show(ctx, r), r.Stop())
}
