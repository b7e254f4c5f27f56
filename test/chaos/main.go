// Command chaos runs three processes of the reference operator under a seeded schedule of faults,
// and checks what they did against their own logs and the API server's audit log.
// docs/reliability.md describes the checks.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/tenure-operator/tenure/internal/rig"
)

type options struct {
	duration time.Duration
	seed     uint64
	operator string
}

func main() {
	var opts options
	flags := flag.NewFlagSet("chaos", flag.ExitOnError)
	flags.DurationVar(&opts.duration, "duration", 2*time.Minute, "How long to inject faults.")
	flags.Uint64Var(&opts.seed, "seed", 1, "Decides the faults, their times and their targets.")
	flags.StringVar(&opts.operator, "operator", "", "The path of the reference operator. It is built if this is empty.")
	_ = flags.Parse(os.Args[1:])
	ctrl.SetLogger(logr.Discard())
	klog.SetLogger(logr.Discard())

	ctx, _ := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	if err := run(ctx, opts); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(ctx context.Context, opts options) error {
	if opts.duration <= 0 {
		return errors.New("the duration must be positive, such as 2m")
	}
	evidence, err := os.MkdirTemp("", "tenure-chaos-")
	if err != nil {
		return err
	}
	audit, err := newAuditLog(evidence)
	if err != nil {
		return errors.Join(err, os.RemoveAll(evidence))
	}
	r, err := rig.Start(ctx, rig.Options{Operator: opts.operator, Configure: audit.configure})
	if err != nil {
		return errors.Join(err, os.RemoveAll(evidence))
	}

	fmt.Printf("Seed %d: %s of faults\n", opts.seed, opts.duration)
	err = play(ctx, r, audit, opts)
	if err == nil || ctx.Err() != nil {
		return errors.Join(err, r.Stop(), os.RemoveAll(evidence))
	}
	r.KillReplicas()
	return errors.Join(err, os.Rename(r.Dir, filepath.Join(evidence, "replicas")), r.Stop(),
		fmt.Errorf("the logs are in %s; `make chaos SEED=%d DURATION=%s` repeats the schedule", evidence, opts.seed, opts.duration))
}

func play(ctx context.Context, r *rig.Rig, audit auditLog, opts options) error {
	w, err := newWorld(r)
	if err != nil {
		return err
	}
	defer w.close()
	if err := w.populate(ctx); err != nil {
		return err
	}
	baseline, err := w.measureBaseline(ctx)
	if err != nil {
		return err
	}

	w.inject(ctx, plan(opts.seed, opts.duration))
	fmt.Println("The faults have stopped; waiting for the operator to settle")
	if err := w.heal(ctx); err != nil {
		return err
	}
	notTicking := w.checkTicking(ctx, "Once faults stop, every live object ticks again")
	w.fleet.leaveToVeteran()
	veteranNotTicking := w.checkTicking(ctx, "also under the oldest process")
	stranded := w.checkDeletions(ctx)
	resources := w.checkResources(ctx, baseline)
	processes := w.fleet.stop()
	if ctx.Err() != nil {
		return ctx.Err()
	}

	history, err := audit.read()
	if err != nil {
		return err
	}
	w.journal.printFaults(processes)
	return printFindings(
		checkTerms(processes, history),
		checkRunsAfterDeletion(processes),
		notTicking.and(veteranNotTicking).and(checkSlots(history)),
		stranded,
		checkExits(processes),
		resources,
	)
}
