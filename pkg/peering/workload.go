package peering

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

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
	// refiller is set for a controller.
	refiller *refiller
	// endWarmup is nil unless the Runnable is a controller that has been warmed up.
	endWarmup context.CancelCauseFunc
}

func (j *job) sharded() bool { return j.kind == perKey || j.refiller.sharded() }

// workload is the Runnables of a peer.
type workload struct {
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
}

// Add runs r only while this replica is active, in one of three ways:
//
//   - A controller is gated in place, as by [Peer.Gate].
//   - A Runnable whose method `Restartable() bool` returns true, as those of [EachTerm] and [Once] do,
//     is started once per term. Its context ends with [ErrPaused], [ErrShuttingDown] or
//     [ErrLeaseLost], and the Lease is not released until its Start has returned.
//   - Anything else starts with the next term, and the end of that term stops the peer with
//     [ErrLeaseLost] even under [TermEndPause]. [Status] names such Runnables.
//
// If r has a method `Warmup(context.Context) error`, that is called first, on every replica, and the
// peer outranks nobody until it has returned. An error from either method stops the peer.
// Do not add r to the manager as well.
//
// With Options.Shards, controllers and timers run on every replica that has a shard. Controllers that
// are Options.Singletons or have their own request type, and all other Runnables, run on the leader.
func (p *Peer) Add(r manager.Runnable) error {
	if r == nil {
		return errors.New("peering: the Runnable is nil")
	}
	j := &job{Runnable: r, name: describe(r), kind: singleUse}
	_, isController := controllerName(r)
	if isController && p.share != nil && !p.isSharded(r) {
		return fmt.Errorf("peering: %s has its own request type and so runs only on the leader, whose cache has only its own namespaces; unset FollowShards", j.name)
	}
	if !isController && p.isSharded(r) {
		j.kind = perKey
	} else if again, ok := r.(seam.Restartable); ok && again.Restartable() {
		j.kind = restartable
	} else if j.refiller = p.newRefiller(r); j.refiller != nil && p.gateInPlace(r, j.refiller) {
		j.kind = gated
	}
	if j.kind == singleUse && p.opts.pauses() {
		p.log.Info("Runnable cannot be paused, so the end of its term will stop the manager", "runnable", j.name)
	}

	w := &p.workload
	w.mu.Lock()
	defer w.mu.Unlock()
	if p.quitting.Err() != nil {
		return fmt.Errorf("peering: cannot add %s: %w", j.name, ErrShuttingDown)
	}
	w.jobs = append(w.jobs, j)
	if w.life != nil {
		if over := p.workingUntil(j); j.refiller != nil && over != nil {
			fillAll(j.refiller.begin(over, nil))
		}
		p.warmUpLocked(j)
		p.launchLocked(j)
	}
	return nil
}

// finished forgets a Runnable whose Start has returned, unless a later term will start it again.
func (p *Peer) finished(j *job) {
	own, isOwn := j.Runnable.(*termFunc)
	if j.kind == restartable && p.opts.outlivesTerms() && (!isOwn || !own.finished.Load()) {
		return
	}
	w := &p.workload
	w.mu.Lock()
	defer w.mu.Unlock()
	w.jobs = slices.DeleteFunc(w.jobs, func(other *job) bool { return other == j })
	if j.kind == singleUse && len(w.spent) < maxSpent && !slices.Contains(w.spent, j.name) {
		w.spent = append(w.spent, j.name)
	}
}

// workingUntil returns a channel that closes when j may no longer work, or nil if it may not now.
func (p *Peer) workingUntil(j *job) <-chan struct{} {
	if j.sharded() {
		return p.workload.period.current()
	}
	if t := p.terms.Current(); t.IsOpen() {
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

func (p *Peer) startWorkload(life context.Context) {
	w := &p.workload
	w.mu.Lock()
	defer w.mu.Unlock()
	w.life = life
	for _, j := range w.jobs {
		p.warmUpLocked(j)
	}
}

// beginTerms opens the gates, fills the queues and starts the Runnables.
func (p *Peer) beginTerms(terms termsByShard) {
	w := &p.workload
	w.mu.Lock()
	defer w.mu.Unlock()
	leader, numbers := terms[shard.Leader], slices.Collect(maps.Keys(terms))
	over, wasIdle := w.period.extend(terms)
	if p.tracker != nil {
		p.tracker.BeginTerm(over)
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
		p.sequence(number).Begin(t)
	}
	if p.shards != nil {
		p.shards.Announce()
	}
	fillAll(fills...)
	for _, j := range w.jobs {
		if leader != nil || j.sharded() {
			p.launchLocked(j)
		}
	}
	if leader != nil && !channels.IsClosed(p.elected) {
		close(p.elected)
	}
}

func (p *Peer) warmUpLocked(j *job) {
	warmup := p.warmupOf(j.Runnable)
	if warmup == nil {
		return
	}
	w := &p.workload
	w.warming++
	channels.Signal(p.readiness.recheck)
	ctx := p.lifeOfLocked(j)
	if _, isController := controllerName(j.Runnable); isController {
		ctx, j.endWarmup = context.WithCancelCause(ctx)
	}
	w.background.Go(func() {
		if err := usercode.Call(func() error { return warmup(ctx) }); err != nil {
			p.returned(ctx, "warming up "+j.name, err)
			return
		}
		w.mu.Lock()
		w.warming--
		w.mu.Unlock()
		channels.Signal(p.readiness.recheck)
	})
}

// lifeOfLocked tells work that outlasts a term, such as a controller's sources, whom to ask about a key.
func (p *Peer) lifeOfLocked(j *job) context.Context {
	return term.WithOwner(p.workload.life, p.ownerOf(j.sharded()))
}

func (p *Peer) launchLocked(j *job) {
	if j.started && j.kind != restartable || p.workingUntil(j) == nil {
		return
	}
	w := &p.workload
	run := func(ctx context.Context) {
		p.returned(ctx, "running "+j.name, usercode.Call(func() error { return j.Start(ctx) }))
	}
	if j.kind == gated || j.kind == perKey {
		j.started = true
		ctx := p.lifeOfLocked(j)
		if j.kind == perKey {
			ctx = p.untilQuitting(ctx)
		}
		w.background.Go(func() { run(ctx) })
		return
	}
	t := p.terms.Current()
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
		p.finished(j)
	}()
}

func (p *Peer) untilQuitting(ctx context.Context) context.Context {
	ctx, cancel := context.WithCancelCause(ctx)
	context.AfterFunc(p.quitting, func() { cancel(ErrShuttingDown) })
	return ctx
}

// returned stops the peer for an error, as a manager would, unless the Runnable was told to stop.
func (p *Peer) returned(ctx context.Context, doing string, err error) {
	if usercode.IsPanic(err) {
		usercode.WithStack(p.log, err).Error(err, "Runnable panicked", "while", doing)
	}
	switch {
	case err == nil:
	case ctx.Err() == nil:
		failure := fmt.Errorf("peering: %s: %w", doing, err)
		p.quit(failure)
		if !errors.Is(context.Cause(p.quitting), failure) { // Start returns only the first
			p.log.Error(err, "Runnable failed while the peer was stopping", "while", doing)
		}
	case !errors.Is(err, context.Canceled) && !errors.Is(err, context.Cause(ctx)):
		p.log.Error(err, "Runnable failed as it stopped", "while", doing)
	}
}

// unpausable names what cannot be paused, and reports whether any of it has started.
func (w *workload) unpausable() (names []string, started bool) {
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

func (w *workload) hasGated() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.ContainsFunc(w.jobs, func(j *job) bool { return j.kind == gated })
}

func (w *workload) controllerNames() (names []string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, j := range w.jobs {
		if name, isController := controllerName(j.Runnable); isController {
			names = append(names, name)
		}
	}
	return names
}

func (w *workload) warm() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.life != nil && w.warming == 0
}

// returnedAll closes when the controllers and warm-ups have. The peer must be quitting.
func (w *workload) returnedAll() <-chan struct{} {
	w.mu.Lock() // an Add that began before the peer quit ends first
	defer w.mu.Unlock()
	done := make(chan struct{})
	go func() {
		w.background.Wait()
		close(done)
	}()
	return done
}
