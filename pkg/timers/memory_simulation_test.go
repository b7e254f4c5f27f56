package timers_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"regexp"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tenure-operator/tenure/internal/shard"
	"github.com/tenure-operator/tenure/internal/testing/memapi"
	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/timers"
)

var (
	firstSeed = flag.Uint64("seed", 0, "the first seed of the simulation of checkpoints")
	seeds     = flag.Uint64("seeds", 24, "how many seeds it runs")
)

// Replicas with real timers pass shards among them, stop and crash, while objects fail, pause and change.
func TestNoSlotIsLostRepeatedOrInvented(t *testing.T) {
	testkit.LongSimulation(t)
	var finished, caughtUp int
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			simulate(t, func(w *world) {
				f := newFleet(w, seed)
				defer f.stopAll()
				for range 40 {
					f.step()
				}
				f.settleAndCheck()
				for _, r := range f.finished.all() {
					finished++
					if r.at.Sub(r.slot) > time.Minute {
						caughtUp++
					}
				}
			})
		})
	}
	if caughtUp == 0 || caughtUp == finished {
		t.Errorf("%d of %d runs were late, so the simulation shows nothing", caughtUp, finished)
	}
}

// lastMoments is how long before a crash a run may have finished and still be repeated.
const lastMoments = 15 * second

var simulatedSchedules = []string{"*/10 * * * *", "5 * * * *", "7,37 * * * *", "13 */2 * * *"}

type fleet struct {
	*world
	random *rand.Rand
	opts   options
	// crashes and faults say what this seed may do.
	crashes, faults bool

	shards   int
	replicas [2]*replica
	// owners has the replica of each shard and then the leader's, or nil.
	owners  []*replica
	objects []*subject

	refusing, losing atomic.Bool
	// troubles has what the next run of an object does in place of succeeding.
	troubles sync.Map
	finished journal[finishedRun]
	crashed  []time.Time
	story    []string
}

type replica struct {
	*share
	stop func() error
}

type finishedRun struct {
	name     string
	slot, at time.Time
}

// subject is the truth about an object.
type subject struct {
	name      string
	schedules []scheduleSince
	// unseen counts the changes of its schedule that no checkpoint may have had since the last check, and
	// excused is until when such a change may have cost it a slot.
	unseen  int
	excused time.Time
	checked int
}

type scheduleSince struct {
	timers.Schedule
	since time.Time
}

func newFleet(w *world, seed uint64) *fleet {
	f := &fleet{world: w, random: rand.New(rand.NewPCG(seed, 0)), crashes: seed%3 > 0, faults: seed%3 == 2, shards: 1}
	f.opts = options{ScheduleFor: fromSpec, Controls: true, DisableEvents: true, Workers: 1 + f.random.IntN(3)}
	f.opts.Retry.Delay, f.opts.Retry.MaxDelay = 20*second, 20*second
	if f.random.IntN(3) == 0 {
		f.opts.MaxLateness = 8 * time.Minute
	}
	if f.random.IntN(3) == 0 {
		f.opts.Windows = []timers.Window{{Start: "*/20 * * * *", Length: 9 * time.Minute}}
	}
	w.mgr.Server = unreliable{memapi.New(), f}
	w.sleep(second / 2) // so that nothing happens at the instant of a slot
	for range 4 {
		f.createOne()
	}
	f.ownAll()
	f.sleep(lastMoments)
	f.settleAndCheck()
	return f
}

// unreliable refuses writes, or loses their replies.
type unreliable struct {
	server *memapi.Server
	fleet  *fleet
}

func (u unreliable) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.Method == http.MethodPut && u.fleet.refusing.Load() {
		return &http.Response{StatusCode: http.StatusInternalServerError, Body: http.NoBody}, nil
	}
	response, err := u.server.RoundTrip(r)
	if err == nil && r.Method == http.MethodPut && u.fleet.losing.Load() {
		return nil, errors.Join(errBroken, response.Body.Close())
	}
	return response, err
}

func (f *fleet) tell(format string, args ...any) {
	f.story = append(f.story, time.Now().Format(time.TimeOnly)+" "+fmt.Sprintf(format, args...))
}

func (f *fleet) work(ctx context.Context, obj *widget) error {
	if trouble, ok := f.troubles.LoadAndDelete(obj.Name); ok {
		if err := trouble.(timers.Func[*widget])(ctx, obj); err != nil {
			return err
		}
	}
	f.finished.add(finishedRun{obj.Name, timers.RunFrom(ctx).Scheduled, time.Now()})
	return nil
}

func slowly(ctx context.Context, _ *widget) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(40 * second):
		return nil
	}
}

func (f *fleet) step() {
	o := f.objects[f.random.IntN(len(f.objects))]
	switch f.random.IntN(13) {
	case 0:
		f.createOne()
	case 1:
		f.reschedule(o)
	case 2:
		f.edit(o, "pause", paused(fmt.Sprint(f.random.IntN(2) == 0)))
	case 3:
		f.troubles.Store(o.name, failing(1))
	case 4:
		f.troubles.Store(o.name, timers.Func[*widget](slowly))
	case 5:
		f.release(f.random.IntN(f.shards))
	case 6, 7:
		f.ownAll()
	case 8, 9:
		f.end(f.random.IntN(2), f.crashes && f.random.IntN(2) == 0)
	case 10:
		f.stopAll()
		f.shards, f.owners = 1+f.random.IntN(3), nil
		f.tell("%d shards", f.shards)
	case 11:
		f.refusing.Store(f.faults && f.random.IntN(2) == 0)
		f.losing.Store(f.faults && f.random.IntN(2) == 0)
	default:
		f.settleAndCheck()
	}
	// Most of what can go wrong needs a step just after a slot.
	toSlot := time.Until(time.Now().Truncate(10 * time.Minute).Add(10*time.Minute + second/2))
	f.sleep([]time.Duration{0, 3 * second, 4 * time.Minute, toSlot, toSlot + 10*second}[f.random.IntN(5)])
}

func (f *fleet) createOne() {
	o := &subject{name: fmt.Sprint("w", len(f.objects))}
	f.objects = append(f.objects, o)
	f.create(o.name, stamped, f.newSchedule(o))
}

func (f *fleet) newSchedule(o *subject) func(*widget) {
	text := simulatedSchedules[f.random.IntN(len(simulatedSchedules))]
	f.tell("%s gets %q", o.name, text)
	o.schedules = append(o.schedules, scheduleSince{must(timers.Cron(text, nil)), time.Now()})
	if f.crashes || f.owners == nil || f.owners[shard.Layout{Count: f.shards, By: shard.ByObject}.Of(key(o.name))] == nil {
		o.unseen++
	}
	return schedule(text)
}

func (f *fleet) reschedule(o *subject) { f.edit(o, "edit", f.newSchedule(o)) }

func (f *fleet) edit(o *subject, what string, edit func(*widget)) {
	f.tell("%s %s", what, o.name)
	if o.unseen > 0 {
		o.excused = time.Now()
	}
	f.editAsUser(o.name, edit)
}

func (f *fleet) number(index int) int {
	if index == f.shards {
		return shard.Leader
	}
	return index
}

func (f *fleet) ownAll() {
	if f.owners == nil {
		f.owners = make([]*replica, f.shards+1)
	}
	for index, owner := range f.owners {
		if owner != nil {
			continue
		}
		i := f.random.IntN(2)
		if f.replicas[i] == nil {
			s := newShare(f.shards)
			f.replicas[i] = &replica{s, testkit.Run(s.runnable(f.newTimer(f.opts, f.work)))}
			f.sleep(0)
		}
		f.tell("replica %d gains %d", i, index)
		f.owners[index] = f.replicas[i]
		f.replicas[i].gain(f.number(index))
		f.sleep(0)
	}
}

func (f *fleet) release(index int) {
	if f.owners != nil && f.owners[index] != nil {
		f.tell("release %d", index)
		<-f.owners[index].release(f.number(index))
		f.owners[index] = nil
	}
}

func (f *fleet) end(i int, crash bool) {
	r := f.replicas[i]
	if r == nil {
		return
	}
	f.tell("replica %d ends; crash: %t", i, crash)
	for index, owner := range f.owners {
		if owner == r {
			f.owners[index] = nil
		}
		if crash {
			r.Sequence(f.number(index)).Current().Abort(timers.ErrLeaseLost)
			f.crashed = append(f.crashed, time.Now())
		}
	}
	_ = r.stop()
	f.replicas[i] = nil
}

func (f *fleet) stopAll() {
	f.end(0, false)
	f.end(1, false)
}

// settleAndCheck gives every object an owner, an open window and time for its retries.
func (f *fleet) settleAndCheck() {
	f.refusing.Store(false)
	f.losing.Store(false)
	f.troubles.Clear()
	f.ownAll()
	for _, o := range f.objects {
		f.editAsUser(o.name, paused("false"))
	}
	if f.opts.Windows != nil {
		f.sleep(time.Until(time.Now().Truncate(20 * time.Minute).Add(20*time.Minute + second/2)))
	}
	owed := time.Now()
	f.sleep(150 * second)
	f.tell("check")
	for _, o := range f.objects {
		f.check(o, owed)
		o.unseen = 0
	}
}

func (f *fleet) check(o *subject, owed time.Time) {
	runs := slices.DeleteFunc(f.finished.all(), func(r finishedRun) bool { return r.name != o.name })
	fail := func(format string, args ...any) {
		for _, line := range f.story {
			f.t.Log(line)
		}
		f.t.Fatalf("%s: %s; its runs: %v", o.name, fmt.Sprintf(format, args...), runs)
	}
	had := o.slotsUntil(time.Now())
	for i, r := range runs[o.checked:] {
		// A checkpoint knows one schedule of each object, and the object another.
		if !slices.ContainsFunc(had, r.slot.Equal) && o.unseen < 2 && (!f.faults || len(o.schedules) == 1) {
			fail("it never had the slot %s", r.slot)
		}
		for _, earlier := range runs[:o.checked+i] {
			justBefore := func(crash time.Time) bool { return !crash.Before(earlier.at) && crash.Sub(earlier.at) < lastMoments }
			if earlier.slot.Equal(r.slot) && !f.faults && !slices.ContainsFunc(f.crashed, justBefore) {
				fail("the slot %s was repeated", r.slot)
			}
		}
	}
	o.checked = len(runs)

	if had = o.slotsUntil(owed); len(had) == 0 {
		return
	}
	latest := had[len(had)-1]
	ran := slices.ContainsFunc(runs, func(r finishedRun) bool { return !r.slot.Before(latest) })
	if !ran && latest.After(o.excused) && !f.skipped(o.name, latest) {
		fail("the slot %s was lost", latest)
	}
}

func (o *subject) slotsUntil(end time.Time) (slots []time.Time) {
	for i, s := range o.schedules {
		until := end
		if i+1 < len(o.schedules) && o.schedules[i+1].since.Before(end) {
			until = o.schedules[i+1].since
		}
		for slot := s.Next(s.since); !slot.After(until); slot = s.Next(slot) {
			slots = append(slots, slot)
		}
	}
	return slots
}

var skipLine = regexp.MustCompile(`Skipping a slot.*"name"="(\w+)".*"slot"="(.*?)"`)

// skipped reports whether the log says that this slot, or a later one, was too late.
func (f *fleet) skipped(name string, slot time.Time) bool {
	return slices.ContainsFunc(f.logs.all(), func(line string) bool {
		found := skipLine.FindStringSubmatch(line)
		return found != nil && found[1] == name && !must(time.Parse("2006-01-02 15:04:05 -0700 MST", found[2])).Before(slot)
	})
}
