package peering

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/tenure-operator/tenure/internal/channels"
	"github.com/tenure-operator/tenure/internal/seam"
	"github.com/tenure-operator/tenure/internal/term"
	"github.com/tenure-operator/tenure/internal/usercode"
)

type kind int

const (
	// gated is a controller. It starts with the first term and runs until the peer has left.
	gated kind = iota
	// restartable runs once per term.
	restartable
	// singleUse starts with the first term, whose end stops the peer.
	singleUse
)

type job struct {
	manager.Runnable
	name    string
	kind    kind
	started bool
	// refiller is set for a controller.
	refiller *refiller
	// endWarmup is nil if the Runnable has no warm-up.
	endWarmup context.CancelCauseFunc
}

// workload is the Runnables of a peer.
type workload struct {
	mu   sync.Mutex
	jobs []*job
	// life is nil until the peer starts, and ends when it has left.
	life    context.Context
	warming int
	// background counts what no term waits for: controllers and warm-ups.
	background sync.WaitGroup
}

// Add runs r only while this replica is active, in one of three ways:
//
//   - A controller is gated in place, as by [Peer.Gate].
//   - A Runnable whose method `Restartable() bool` returns true, as those of [EachTerm] and [Once] do,
//     is started once per term. Its context ends with [ErrPaused], [ErrShuttingDown] or
//     [ErrLeaseLost], and the Lease is not released until its Start has returned.
//   - Anything else starts with the next term, and the end of that term stops the peer with
//     [ErrLeaseLost], as the built-in election would. [Status] names such Runnables.
//
// If r has a method `Warmup(context.Context) error`, that is called first, on every replica, and the
// peer outranks nobody until it has returned. An error from either method stops the peer.
// Do not add r to the manager as well.
func (p *Peer) Add(r manager.Runnable) error {
	if r == nil {
		return errors.New("peering: the Runnable is nil")
	}
	j := &job{Runnable: r, name: describe(r), kind: singleUse}
	if again, ok := r.(seam.Restartable); ok && again.Restartable() {
		j.kind = restartable
	} else if j.refiller = p.newRefiller(r); j.refiller != nil && p.gateInPlace(r, j.refiller) {
		j.kind = gated
	}
	if j.kind == singleUse && !p.opts.Standalone && p.opts.OnTermEnd != TermEndExit {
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
		t := p.terms.Current()
		if j.refiller != nil && t.Open().Err() == nil {
			j.refiller.begin(t)
		}
		p.warmUpLocked(j)
		p.launchLocked(j, t)
	}
	return nil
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

// begin opens the gates and starts the term's Runnables.
func (p *Peer) begin(t *term.Term) {
	w := &p.workload
	w.mu.Lock()
	defer w.mu.Unlock()
	if p.tracker != nil {
		p.tracker.BeginTerm(t.Over())
	}
	for _, j := range w.jobs {
		if j.refiller != nil {
			j.refiller.begin(t)
		}
	}
	p.terms.Begin(t)
	for _, j := range w.jobs {
		p.launchLocked(j, t)
	}
	if !channels.IsClosed(p.elected) {
		close(p.elected)
	}
}

func (p *Peer) warmUpLocked(j *job) {
	warmer, ok := j.Runnable.(interface{ Warmup(context.Context) error })
	if !ok {
		return
	}
	w := &p.workload
	w.warming++
	channels.Signal(p.readiness.recheck)
	var ctx context.Context
	ctx, j.endWarmup = context.WithCancelCause(w.life)
	w.background.Go(func() {
		if err := usercode.Call(func() error { return warmer.Warmup(ctx) }); err != nil {
			p.returned(ctx, "warming up "+j.name, err)
			return
		}
		w.mu.Lock()
		w.warming--
		w.mu.Unlock()
		channels.Signal(p.readiness.recheck)
	})
}

func (p *Peer) launchLocked(j *job, t *term.Term) {
	if j.started && j.kind != restartable || !t.Enter() {
		return
	}
	j.started = true
	w := &p.workload
	run := func(ctx context.Context) {
		p.returned(ctx, "running "+j.name, usercode.Call(func() error { return j.Start(ctx) }))
	}
	if j.kind == gated {
		t.Leave()
		w.background.Go(func() { run(w.life) })
		return
	}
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
	}()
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

// singleUse names the Runnables that cannot be paused, and reports whether any has started.
func (w *workload) singleUse() (names []string, started bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, j := range w.jobs {
		if j.kind == singleUse || j.kind == gated && j.refiller.memory.overflowed() {
			names, started = append(names, j.name), started || j.started
		}
	}
	return names, started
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
