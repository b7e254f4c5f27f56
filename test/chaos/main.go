// Command chaos runs three processes each of the reference operator and of the naive one under a
// seeded schedule of faults, and checks what they did against their own logs and the API server's
// audit log. docs/design/verification.md describes the checks.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/tenure-operator/tenure/internal/testing/rig"
	"github.com/tenure-operator/tenure/internal/testing/testapi"
)

type options struct {
	duration   time.Duration
	seed       uint64
	population int
	operator   string
	naive      string
	watch      string
	// sharding is empty for one active replica.
	sharding sharding
}

func main() {
	var opts options
	flags := flag.NewFlagSet("chaos", flag.ExitOnError)
	flags.DurationVar(&opts.duration, "duration", 2*time.Minute, "How long to inject faults.")
	flags.Uint64Var(&opts.seed, "seed", 1, "Decides the faults, their times and their targets.")
	flags.IntVar(&opts.population, "population", 300, "How many bulk parents the naive operator has. Use thousands in a long run.")
	flags.StringVar(&opts.operator, "operator", "", "The path of the reference operator. It is built if this is empty.")
	flags.StringVar(&opts.naive, "naive", "", "The path of the naive operator. It is built if this is empty.")
	flags.StringVar(&opts.watch, "watch", "per-namespace", "The operators' --namespace-watch: per-namespace, shared or auto.")
	flags.Func("shards", "Run four sharded processes of each operator: by namespace, by object, or follow, which is by namespace with FollowShards.", opts.sharding.set)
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
	if opts.population <= 0 {
		return errors.New("the population must be positive, such as 3000")
	}
	evidence, err := os.MkdirTemp("", "tenure-chaos-")
	if err != nil {
		return err
	}
	audit, err := newAuditLog(evidence)
	if err != nil {
		return errors.Join(err, os.RemoveAll(evidence))
	}
	r, err := rig.Start(ctx, rig.Options{
		Operator: opts.operator,
		Uncached: []schema.GroupResource{testapi.Gadgets},
		Configure: func(env *envtest.Environment) {
			env.CRDs = append(env.CRDs, testapi.CRDs()...)
			audit.configure(env)
		},
	})
	if err != nil {
		return errors.Join(err, os.RemoveAll(evidence))
	}

	fmt.Printf("Seed %d: %s of faults, with a population of %d\n", opts.seed, opts.duration, opts.population)
	err = play(ctx, r, audit, opts)
	if err == nil || ctx.Err() != nil {
		return errors.Join(err, r.Stop(), os.RemoveAll(evidence))
	}
	r.KillReplicas()
	return errors.Join(err, os.Rename(r.Dir, filepath.Join(evidence, "replicas")), r.Stop(),
		fmt.Errorf("the logs are in %s; `make chaos SEED=%d DURATION=%s POPULATION=%d WATCH=%s SHARDS=%s` repeats the schedule",
			evidence, opts.seed, opts.duration, opts.population, opts.watch, opts.sharding))
}

func play(ctx context.Context, r *rig.Rig, audit auditLog, opts options) error {
	w, err := newWorld(ctx, r, opts)
	if err != nil {
		return err
	}
	defer w.close()
	if err := w.populate(ctx); err != nil {
		return err
	}
	if err := w.populateParents(ctx); err != nil {
		return err
	}
	if opts.sharding != "" {
		return w.playSharded(ctx, audit, opts)
	}
	baseline, err := w.measureBaseline(ctx)
	if err != nil {
		return err
	}

	slowLease := w.checkSlowLeaseWrites(ctx)
	massFailure := w.checkMassFailure(ctx)
	fmt.Println("The random faults begin")
	w.inject(ctx, plan(opts.seed, opts.duration))
	fmt.Println("The faults have stopped; waiting for the operator to settle")
	if err := w.heal(ctx); err != nil {
		return err
	}
	naiveEnding := make(chan ending, 1)
	go func() { naiveEnding <- w.endNaive(ctx) }()
	notTicking := w.checkTicking(ctx, "Once faults stop, every live object ticks again")
	w.reference.leaveToVeteran()
	veteranNotTicking := w.checkTicking(ctx, "also under the oldest process")
	stranded := w.checkDeletions(ctx)
	resources := w.checkResources(ctx, baseline)
	end := <-naiveEnding
	processes, naiveProcesses := w.reference.stop(), w.naive.stop()
	if ctx.Err() != nil {
		return ctx.Err()
	}

	history, err := audit.read()
	if err != nil {
		return err
	}
	history.naive.addUnaudited(end.children)
	all := slices.Concat(processes, naiveProcesses)
	w.journal.printFaults(all)
	return printFindings(
		checkTerms(processes, history.lockWrites).and(checkTerms(naiveProcesses, history.naive.lockWrites).as("also in the naive operator")),
		checkRunsAfterDeletion(processes),
		notTicking.and(veteranNotTicking).and(checkSlots(history)),
		stranded,
		checkExits(all),
		resources,
		checkChildren(naiveProcesses, history.naive).and(checkRepeatedRuns(naiveProcesses, history.naive)),
		end.unfinished.and(checkDailySlots(naiveProcesses, end)),
		slowLease,
		massFailure,
		checkElectedCode(naiveProcesses, history.naive.lockWrites),
	)
}
