package gate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/tenure-operator/tenure/internal/channels"
	"github.com/tenure-operator/tenure/internal/seam"
	"github.com/tenure-operator/tenure/internal/shard"
	"github.com/tenure-operator/tenure/internal/term"
	"github.com/tenure-operator/tenure/internal/usercode"
)

// maxSpent keeps memory flat when Runnables come and go.
const maxSpent = 16

type kind int

const (
	// gated is a controller. It starts with the first term and runs until the peer has left.
	gated kind = iota
	// restartable runs once per term.
	restartable
	// singleUse starts with the first term, whose end stops the peer.
	singleUse
	// perKey divides its work by key, as a timer does. It starts with the first term of any shard,
	// and runs until the peer stops.
	perKey
)

type job struct {
	manager.Runnable
	name    string
	kind    kind
	started bool
	// late is true for a controller or timer that is the leader's only because it was added after the start.
	late bool
	// refiller is set for a controller.
	refiller *refiller
	// endWarmup is nil unless the Runnable is a controller that has been warmed up.
	endWarmup context.CancelCauseFunc
}

func (j *job) sharded() bool { return j.kind == perKey || j.refiller.sharded() }

func (j *job) isController() bool {
	_, ok := controllerName(j.Runnable)
	return ok
}

// Workload is the Runnables of a peer. Its methods are safe for concurrent use.
type Workload struct {
	Config
	feeds feedSet
	// elected closes when the leader's first term begins, and warmed is signalled when the result of IsWarm may have changed.
	elected, warmed chan struct{}
	// madeGate is true once Wrap has been called, and managerRuns once ManagerStarts has.
	madeGate, managerRuns atomic.Bool

	mu sync.Mutex
	// jobs has those that run, or may yet.
	jobs []*job
	// spent names Runnables that have finished and cannot be started again, which rules out a second term.
	spent []string
	// life is nil until the peer starts, and ends when it has left.
	life    context.Context
	warming int
	// background counts what no term waits for: controllers and warm-ups.
	background sync.WaitGroup
	period     workPeriod
	// shardedElsewhere names the controllers that other replicas shard.
	shardedElsewhere []string
}

// New returns an empty Workload.
func New(cfg Config) *Workload {
	w := &Workload{Config: cfg, elected: make(chan struct{}), warmed: make(chan struct{}, 1)}
	if cfg.Tracker != nil {
		cfg.Tracker.Intercept(w.feeds.follow)
	}
	return w
}

// Elected returns a channel that closes when the leader's first term begins.
func (w *Workload) Elected() <-chan struct{} { return w.elected }

// Check says what is wrong with the way in which the Runnables were added. Call it before Start.
func (w *Workload) Check() error {
	return cmp.Or(w.checkSingletons(), w.checkSharded(), w.checkGates())
}

// Add runs r only during terms.
func (w *Workload) Add(r manager.Runnable) error {
	if r == nil {
		return errors.New("peering: the Runnable is nil")
	}
	j := &job{Runnable: r, name: describe(r), kind: singleUse}
	_, isController := controllerName(r)
	sharded := w.isSharded(r) && !hidesController(r)
	if !sharded {
		if err := w.checkPlace(r); err != nil {
			return err
		}
	}
	if !isController && sharded {
		j.kind = perKey
	} else if again, ok := r.(seam.Restartable); ok && again.Restartable() {
		j.kind = restartable
	} else {
		j.refiller = w.newRefiller(r, sharded)
		if j.refiller != nil && w.gateInPlace(r, j.refiller) {
			j.kind = gated
		}
	}
	if isController && w.Shards != nil && j.refiller == nil {
		return fmt.Errorf("peering: %s cannot be sharded, because this version of controller-runtime has moved its fields; upgrade Tenure", j.name)
	}
	j.late = w.Shards != nil && !sharded && dividesByKey(r) && !slices.Contains(w.Singletons, nameOf(r))
	if j.late {
		w.Log.Info("A controller or timer that is added after the start runs on the leader, for all keys; if every replica adds it, Options.Sharded may name it", "runnable", j.name)
	}
	if j.kind == singleUse && w.Pauses {
		w.Log.Info("Runnable cannot be paused, so the end of its term will stop the manager", "runnable", j.name)
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	if w.Quitting.Err() != nil {
		return fmt.Errorf("peering: cannot add %s: %w", j.name, term.ErrShuttingDown)
	}
	w.jobs = append(w.jobs, j)
	if w.life != nil {
		if over := w.workingUntil(j); j.refiller != nil && over != nil {
			fillAll(j.refiller.begin(over, nil))
		}
		w.warmUpLocked(j)
		w.launchLocked(j)
	}
	return nil
}

// finisher is a restartable Runnable that may have no more to do in later terms.
type finisher interface{ FinishedForGood() bool }

// finished forgets a Runnable whose Start has returned, unless a later term will start it again.
func (w *Workload) finished(j *job) {
	once, isOnce := j.Runnable.(finisher)
	if j.kind == restartable && w.outlivesTerms() && (!isOnce || !once.FinishedForGood()) {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.jobs = slices.DeleteFunc(w.jobs, func(other *job) bool { return other == j })
	if j.kind == singleUse && len(w.spent) < maxSpent && !slices.Contains(w.spent, j.name) {
		w.spent = append(w.spent, j.name)
	}
}

// workingUntil returns a channel that closes when j may no longer work, or nil if it may not now.
func (w *Workload) workingUntil(j *job) <-chan struct{} {
	if j.sharded() {
		return w.period.current()
	}
	if t := w.Terms.Current(); t.IsOpen() {
		return t.Over()
	}
	return nil
}

func fillAll(fills ...func()) {
	for _, fill := range fills {
		if fill != nil {
			go fill()
		}
	}
}

// Start begins the warm-ups. life must end when the peer has left.
func (w *Workload) Start(life context.Context) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.life = life
	for _, j := range w.jobs {
		w.warmUpLocked(j)
	}
}

// BeginTerms opens the gates, fills the queues and starts the Runnables. terms is keyed by shard, or shard.Leader.
func (w *Workload) BeginTerms(terms map[int]*term.Term) {
	w.mu.Lock()
	defer w.mu.Unlock()
	leader, numbers := terms[shard.Leader], slices.Collect(maps.Keys(terms))
	over, wasIdle := w.period.extend(terms)
	if w.Tracker != nil {
		w.Tracker.BeginTerm(over)
	}
	var fills []func()
	for _, j := range w.jobs {
		switch f := j.refiller; {
		case f.sharded() && wasIdle:
			fills = append(fills, f.begin(over, numbers))
		case f.sharded():
			fills = append(fills, f.gain(numbers))
		case f != nil && leader != nil:
			fills = append(fills, f.begin(leader.Over(), nil))
		}
	}

	for number, t := range terms {
		w.Sequence(number).Begin(t)
	}
	if w.Shards != nil {
		w.Shards.Announce()
	}
	fillAll(fills...)
	for _, j := range w.jobs {
		if leader != nil || j.sharded() {
			w.launchLocked(j)
		}
	}
	if leader != nil && !channels.IsClosed(w.elected) {
		close(w.elected)
	}
}

// lifeOfLocked tells work that outlasts a term, such as a controller's sources, whom to ask about a key.
func (w *Workload) lifeOfLocked(j *job) context.Context {
	return term.WithOwner(w.life, w.ownerOf(j.sharded()))
}

func (w *Workload) launchLocked(j *job) {
	if w.workingUntil(j) == nil || w.isShardedElsewhereLocked(j) || j.started && j.kind != restartable {
		return
	}
	run := func(ctx context.Context) {
		w.returned(ctx, "running "+j.name, usercode.Call(func() error { return j.Start(ctx) }))
	}
	if j.kind == gated || j.kind == perKey {
		j.started = true
		ctx := w.lifeOfLocked(j)
		if j.kind == perKey {
			ctx = w.untilQuitting(ctx)
		}
		w.background.Go(func() { run(ctx) })
		return
	}
	t := w.Terms.Current()
	if !t.Enter() {
		return
	}
	j.started = true
	if j.kind == singleUse && j.endWarmup != nil {
		// A controller's workers run until its queue shuts down, and that follows the warm-up's context.
		context.AfterFunc(t.Open(), func() { j.endWarmup(context.Cause(t.Open())) })
	}
	go func() {
		defer t.Leave()
		if filling := j.refiller.filling(); filling != nil { // a controller that has no gate
			select {
			case <-filling:
			case <-t.Open().Done():
				return
			}
		}
		run(t.RunnableContext(w.life))
		w.finished(j)
	}()
}

func (w *Workload) untilQuitting(ctx context.Context) context.Context {
	ctx, cancel := context.WithCancelCause(ctx)
	context.AfterFunc(w.Quitting, func() { cancel(term.ErrShuttingDown) })
	return ctx
}

// returned stops the peer for an error, as a manager would, unless the Runnable was told to stop.
func (w *Workload) returned(ctx context.Context, doing string, err error) {
	if usercode.IsPanic(err) {
		usercode.WithStack(w.Log, err).Error(err, "Runnable panicked", "while", doing)
	}
	switch {
	case err == nil:
	case ctx.Err() == nil:
		failure := fmt.Errorf("peering: %s: %w", doing, err)
		w.Quit(failure)
		if !errors.Is(context.Cause(w.Quitting), failure) { // Start returns only the first
			w.Log.Error(err, "Runnable failed while the peer was stopping", "while", doing)
		}
	case !errors.Is(err, context.Canceled) && !errors.Is(err, context.Cause(ctx)):
		w.Log.Error(err, "Runnable failed as it stopped", "while", doing)
	}
}

// Unpausable names what cannot be paused, and reports whether any of it has started.
func (w *Workload) Unpausable() (names []string, started bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	names, started = slices.Clone(w.spent), len(w.spent) > 0
	for _, j := range w.jobs {
		if j.kind == singleUse || j.kind == gated && !j.sharded() && j.refiller.memory.overflowed() {
			names, started = append(names, j.name), started || j.started
		}
	}
	return names, started
}

// LetWorkersPark is for a standalone peer whose term has drained. With an election, leaving gives the last worker that time.
func (w *Workload) LetWorkersPark() {
	if w.hasGated() {
		time.Sleep(lastWorkerReturn)
	}
}

func (w *Workload) hasGated() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.ContainsFunc(w.jobs, func(j *job) bool { return j.kind == gated })
}

func (w *Workload) currentJobs() []*job {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.jobs)
}

// ReturnedAll closes when the controllers and warm-ups have. The peer must be quitting.
func (w *Workload) ReturnedAll() <-chan struct{} {
	w.mu.Lock() // an Add that began before the peer quit ends first
	defer w.mu.Unlock()
	done := make(chan struct{})
	go func() {
		w.background.Wait()
		close(done)
	}()
	return done
}
