package timers

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/backoff"
	"github.com/tenure-operator/tenure/internal/channels"
	"github.com/tenure-operator/tenure/internal/checkpoint"
	"github.com/tenure-operator/tenure/internal/home"
	"github.com/tenure-operator/tenure/pkg/timers/internal/schedule"
)

const (
	// A checkpoint is written saveDelay after a change, but no sooner than saveInterval after the last one.
	// With the write that makes the Lease, that is at most six a minute.
	saveDelay, saveInterval = 2 * time.Second, 12 * time.Second
	// loadTimeout is how long a term waits for its checkpoint, and lastSaveTimeout how long a stop does.
	loadTimeout, lastSaveTimeout = 15 * time.Second, 3 * time.Second
	saveTimeout                  = 15 * time.Second
)

// keeper reads and writes a timer's checkpoints. Schedulers that ask at the same time share one request.
type keeper[T client.Object] struct {
	engine *engine[T]
	// reads counts those that have begun.
	reads atomic.Uint64
	// stopping has the schedulers that wait for their last write, as keys.
	stopping sync.Map
	// loaded is closed once a term has tried to read the checkpoints.
	loaded chan struct{}

	// turn is a lock that can be waited for with a context. It guards the rest, and is taken before a scheduler's.
	turn chan struct{}
	// store and leases are nil until the home is known. homeErr is set if there is none.
	store     *checkpoint.Store
	leases    coordinationclient.LeasesGetter
	namespace string
	homeErr   error
	// index is from the last read.
	index *checkpoint.Index
	// problem is why the last request failed, or nil.
	problem error
}

func newKeeper[T client.Object](e *engine[T]) *keeper[T] {
	return &keeper[T]{engine: e, turn: make(chan struct{}, 1), loaded: make(chan struct{})}
}

func (k *keeper[T]) takeTurn(ctx context.Context) bool {
	select {
	case k.turn <- struct{}{}:
		return true
	case <-ctx.Done():
		return false
	}
}

func (k *keeper[T]) endTurn() { <-k.turn }

// load returns the checkpoints as they were no earlier than the call. If it cannot, it returns one that
// promises nothing.
func (k *keeper[T]) load(ctx context.Context, now time.Time) *checkpoint.Index {
	asked := k.reads.Load()
	limited, cancel := context.WithTimeout(ctx, loadTimeout)
	defer cancel()
	if !k.takeTurn(limited) {
		return checkpoint.Since(time.Time{}).Index()
	}
	defer k.endTurn()
	if k.reads.Load() > asked && k.index != nil {
		return k.index
	}

	k.reads.Add(1)
	var record checkpoint.Record
	var err error
	for failures := 1; ; failures++ {
		err = k.open(limited)
		if err == nil {
			record, err = k.store.Load(limited, now)
		}
		if err == nil || isLasting(err) || !backoff.Sleep(limited, backoff.Quick.Jittered(failures)) {
			break
		}
	}
	if err != nil {
		record = checkpoint.Since(time.Time{})
	}
	index := record.Index()
	k.index = nil
	if ctx.Err() == nil { // otherwise only this caller's term has ended
		k.index = index
		k.report(err)
		if !channels.IsClosed(k.loaded) {
			close(k.loaded)
		}
	}
	return index
}

// isLasting reports whether only a person can fix the cause of err. NotFound is about the namespace.
func isLasting(err error) bool {
	return errors.Is(err, home.ErrNone) || apierrors.IsForbidden(err) || apierrors.IsNotFound(err) ||
		apierrors.IsInvalid(err) || apierrors.IsBadRequest(err)
}

// open finds the Lease, unless it has done so before.
func (k *keeper[T]) open(ctx context.Context) error {
	if k.store != nil || k.homeErr != nil {
		return k.homeErr
	}
	e := k.engine
	key, found := e.opts.Home, e.opts.Home.Name != ""
	if !found {
		key, found = home.OfElection(ctx, e.mgr)
	}
	identity := []string{key.Name, e.opts.Name, e.gvk.GroupKind().String()}
	if !found {
		var err error
		key, err = home.OfServiceAccount(ctx, e.mgr.GetConfig(), e.mgr.GetHTTPClient())
		if errors.Is(err, home.ErrNone) {
			k.homeErr = fmt.Errorf("%w; set Options.Home", err)
			return k.homeErr
		}
		if err != nil {
			return err
		}
		identity = []string{key.Name, e.opts.Name, e.gvk.GroupKind().String(), e.cache.Selection(), fmt.Sprint(e.opts.Selector)}
	}
	leases, err := coordinationclient.NewForConfigAndClient(home.WithOwnRateLimit(e.mgr.GetConfig()), e.mgr.GetHTTPClient())
	if err != nil {
		return err
	}
	name := home.ObjectName(key.Name+"-timer-"+e.opts.Name, identity...)
	k.leases, k.namespace = leases, key.Namespace
	k.store = &checkpoint.Store{
		Leases: leases.Leases(key.Namespace), Name: name, Owner: e.describe(ctx),
		OnCreate: func() {
			if e.opts.ScheduleFor != nil || (schedule.Timing{Schedule: e.opts.Schedule}).WaitsForSlots(e.opts.Spread) {
				e.log.Info("There was no checkpoint yet, so slots count from LastRun or from now", "lease", key.Namespace+"/"+name)
			}
		},
		OnLoss: func(err error) {
			e.metrics.checkpointErrors.Inc()
			e.log.Error(err, "Replacing the checkpoint; objects may repeat their last slot", "lease", key.Namespace+"/"+name)
		},
	}
	return nil
}

// report logs the first of a series of failures.
func (k *keeper[T]) report(err error) {
	const consequence = "Cannot keep a checkpoint, so each start runs the latest slot of every object that has no LastRun"
	isNew := k.problem == nil || isLasting(err) != isLasting(k.problem)
	if err == nil && k.problem != nil {
		k.engine.log.Info("The checkpoint is being kept again")
	}
	k.problem = err
	if err == nil {
		return
	}
	k.engine.metrics.checkpointErrors.Inc()
	switch {
	case !isNew:
	case apierrors.IsForbidden(err):
		k.engine.log.Info(consequence, "reason", err.Error(), "fix", "grant get, create and update on Leases in that namespace")
	case isLasting(err):
		k.engine.log.Info(consequence, "reason", err.Error())
	default:
		k.engine.log.Error(err, "Cannot reach the checkpoint; objects may repeat their last slot after a restart")
	}
}

// keep writes the checkpoints of the schedulers that have changed, until ctx ends.
func (k *keeper[T]) keep(ctx context.Context, v *supervisor[T]) {
	for notBefore := time.Now(); ; {
		select {
		case <-ctx.Done():
			return
		case <-v.changed:
		}
		if !backoff.Sleep(ctx, max(saveDelay, time.Until(notBefore))) || !k.takeTurn(ctx) {
			return
		}
		pause := k.save(ctx, v.activeSchedulers(), false)
		k.endTurn()
		notBefore = time.Now().Add(pause)
	}
}

// saveLast writes the checkpoint of a scheduler that is stopping, if that has changed.
func (k *keeper[T]) saveLast(s *scheduler[T]) {
	ctx, cancel := context.WithTimeout(s.flush, lastSaveTimeout)
	defer cancel()
	k.stopping.Store(s, true)
	defer k.stopping.Delete(s)
	if !k.takeTurn(ctx) {
		return
	}
	defer k.endTurn()
	var all []*scheduler[T]
	for waiting := range k.stopping.Range {
		all = append(all, waiting.(*scheduler[T]))
	}
	k.save(ctx, all, true)
}

// save needs the turn. It returns how long to pause before the next.
func (k *keeper[T]) save(ctx context.Context, schedulers []*scheduler[T], isLast bool) (pause time.Duration) {
	if k.homeErr != nil {
		return farFuture
	}
	taken := map[*scheduler[T]]checkpoint.Checkpoint{}
	for _, s := range schedulers {
		if c, ok := s.takeCheckpoint(); ok && k.isNews(&c, isLast) {
			taken[s] = c
		}
	}
	if len(taken) == 0 {
		return 0
	}

	limited, cancel := context.WithTimeout(ctx, saveTimeout)
	defer cancel()
	err := k.open(limited)
	if err == nil {
		err = k.store.Save(limited, schedulers[0].scope.Shards > 0, func() (held []checkpoint.Checkpoint) {
			for s, c := range taken {
				if s.flush.Err() == nil && s.held() {
					held = append(held, c)
				}
			}
			return held
		})
	}
	if err == nil || !errors.Is(ctx.Err(), context.Canceled) {
		k.report(err)
	}
	if err != nil {
		for s := range taken {
			s.noteChange()
		}
	}
	if isLasting(err) {
		return backoff.Slow.Max
	}
	return saveInterval
}

// isNews is false for a checkpoint with nothing in it, unless that replaces one that has something, or
// says when a gap began.
func (k *keeper[T]) isNews(c *checkpoint.Checkpoint, isLast bool) bool {
	if !c.IsEmpty() {
		return true
	}
	if k.store == nil || k.store.Record() == nil {
		return false
	}
	stored, ok := k.store.Record().Current(c.Scope)
	return isLast || !ok || !stored.IsEmpty()
}

func (v *supervisor[T]) activeSchedulers() (all []*scheduler[T]) {
	for i := range v.schedulers {
		all = append(all, v.schedulers[i].Load())
	}
	return slices.DeleteFunc(all, func(s *scheduler[T]) bool { return s == nil })
}

// noteChange has the scheduler's checkpoint written soon. It may be called under the lock.
func (s *scheduler[T]) noteChange() {
	if !s.unsaved.Load() {
		s.unsaved.Store(true)
		channels.Signal(s.changed)
	}
}
