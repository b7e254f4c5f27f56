package main

import (
	"context"
	"fmt"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/tenure-operator/tenure/internal/backoff"
	"github.com/tenure-operator/tenure/internal/testing/rig"
	"github.com/tenure-operator/tenure/pkg/peering"
)

const (
	leaseDuration = 4 * time.Second
	tokenTTL      = 4 * time.Second
	restartPause  = 300 * time.Millisecond
	basePriority  = 5
)

// fleet keeps the pods of one deployment running, as a kubelet would.
type fleet struct {
	deployment
	// The first pod is never told to end, or a leak would have no time to show.
	pods []*pod
	// visitors have run one process each, and are not restarted.
	visitors   []*pod
	visitorsMu sync.Mutex

	cancel      context.CancelFunc
	supervising sync.WaitGroup
}

// pod is a succession of processes.
type pod struct {
	template podTemplate
	// signalling is held through each signal's effect: a stopped process cannot answer SIGTERM.
	signalling sync.Mutex

	mu        sync.Mutex
	priority  int
	processes []*process
}

// process is a replica and what was done to it. The pod's signalling lock guards record.
type process struct {
	*rig.Replica
	profiler string
	started  time.Time
	record   processRecord
}

func startFleet(r *rig.Rig, journal *journal, d deployment) *fleet {
	ctx, cancel := context.WithCancel(context.Background())
	f := &fleet{deployment: d, pods: make([]*pod, len(d.templates)), cancel: cancel}
	for i := range f.pods {
		p := &pod{template: d.templates[i], priority: d.templates[i].priority}
		f.pods[i] = p
		f.supervising.Go(func() {
			for n := 0; ctx.Err() == nil; n++ {
				name := fmt.Sprintf("%s%d_%04d", d.podPrefix, i, n) // as a default identity, which begins with its Pod's name
				journal.note("starting %s", name)
				journal.note("%s ended: %v", name, p.run(ctx, r, d, name))
				backoff.Sleep(ctx, restartPause)
			}
		})
	}
	return f
}

// run starts one process, and returns when it or ctx has ended.
func (p *pod) run(ctx context.Context, r *rig.Rig, d deployment, name string) error {
	profiler, err := freeAddress()
	if err != nil {
		return err
	}
	p.mu.Lock()
	priority := p.priority
	p.mu.Unlock()
	replica, err := r.StartReplica(rig.ReplicaOptions{Name: name, TokenTTL: tokenTTL, User: d.user, Program: d.program, Args: slices.Concat([]string{
		"--peering-name=" + d.lock.Name, fmt.Sprint("--peering-priority=", priority), fmt.Sprint("--peering-lease-duration=", leaseDuration),
		"--peering-on-term-end=" + string(p.template.onTermEnd), "--pprof-bind-address=" + profiler,
	}, p.template.args, d.args)})
	if err != nil {
		return err
	}
	proc := &process{Replica: replica, profiler: profiler, started: time.Now()}
	proc.record.exitsWithTerm, proc.record.sharded = p.template.onTermEnd == peering.TermEndExit, d.sharded
	p.mu.Lock()
	p.processes = append(p.processes, proc)
	p.mu.Unlock()

	select {
	case <-replica.Exited():
	case <-ctx.Done():
		p.signal(func(proc *process) { proc.terminate() })
	}
	return replica.ExitError()
}

// current returns the pod's process, or nil between two.
func (p *pod) current() *process {
	p.mu.Lock()
	defer p.mu.Unlock()
	if n := len(p.processes); n > 0 && p.processes[n-1].Running() {
		return p.processes[n-1]
	}
	return nil
}

// signal calls send with the pod's process, if it has one.
func (p *pod) signal(send func(*process)) bool {
	p.signalling.Lock()
	defer p.signalling.Unlock()
	proc := p.current()
	if proc != nil {
		send(proc)
	}
	return proc != nil
}

func (p *process) terminate() {
	start := time.Now()
	_ = p.Terminate() // checkExits judges the time and the exit
	p.record.terminated, p.record.exitTook = true, time.Since(start)
}

func (f *fleet) anyPod(s step) *pod    { return choose(s.dice[0], f.pods) }
func (f *fleet) mortalPod(s step) *pod { return choose(s.dice[0], f.pods[1:]) }

// choose returns the pod that worked last half of the time, because faults matter most there.
func choose(die uint32, pods []*pod) *pod {
	if die%2 == 0 {
		return pick(die/2, pods...)
	}
	return lastToWork(pods)
}

func lastToWork(pods []*pod) *pod {
	return slices.MaxFunc(pods, func(a, b *pod) int { return a.lastWork().Compare(b.lastWork()) })
}

func (p *pod) lastWork() time.Time {
	if proc := p.current(); proc != nil {
		if work := proc.Log.Work(); len(work) > 0 {
			return work[len(work)-1].Time
		}
	}
	return time.Time{}
}

// leaveToVeteran restarts the other pods below the first, so that the process which has seen the most
// faults has to show that it still works.
func (f *fleet) leaveToVeteran() {
	for _, p := range f.pods[1:] {
		p.restartWith(func(int) int { return basePriority - 1 })
	}
}

// restartWith gives the pod another priority, as a rollout would.
func (p *pod) restartWith(priority func(old int) int) bool {
	p.mu.Lock()
	p.priority = priority(p.priority)
	p.mu.Unlock()
	return p.signal((*process).terminate)
}

// running returns the processes that have not ended.
func (f *fleet) running() []*process {
	var running []*process
	for _, p := range f.pods {
		if proc := p.current(); proc != nil {
			running = append(running, proc)
		}
	}
	return running
}

// visit starts one more process. leave terminates it.
func (f *fleet) visit(ctx context.Context, r *rig.Rig, template podTemplate) (visitor *pod, leave func()) {
	visitor = &pod{template: template, priority: template.priority}
	f.visitorsMu.Lock()
	name := fmt.Sprintf("%s-visitor-%04d", f.podPrefix, len(f.visitors))
	f.visitors = append(f.visitors, visitor)
	f.visitorsMu.Unlock()
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { _ = visitor.run(ctx, r, f.deployment, name) }) // checkExits judges the exit
	return visitor, func() {
		cancel()
		running.Wait()
	}
}

// stop terminates the fleet, and returns the record of every process that it has had.
func (f *fleet) stop() []processRecord {
	f.cancel()
	f.supervising.Wait()
	var records []processRecord
	for _, p := range slices.Concat(f.pods, f.visitors) {
		for _, proc := range p.processes {
			records = append(records, proc.complete())
		}
	}
	return records
}

func freeAddress() (string, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	return listener.Addr().String(), listener.Close()
}
