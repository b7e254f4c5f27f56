package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"time"

	"github.com/tenure-operator/tenure/internal/testing/rig"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
)

// usage is what one process holds.
type usage struct{ goroutines, watches, heap int }

func (u usage) String() string {
	return fmt.Sprintf("%d goroutines, %d watches and %.1f MiB", u.goroutines, u.watches, float64(u.heap)/(1<<20))
}

// exceeds leaves room for requests in flight, and for buffers and metric series that come with
// the first fault of each kind.
func (u usage) exceeds(baseline usage) bool {
	return u.goroutines > baseline.goroutines+5 || u.watches > baseline.watches || u.heap > baseline.heap+2<<20
}

func (u usage) atLeast(other usage) usage {
	return usage{max(u.goroutines, other.goroutines), max(u.watches, other.watches), max(u.heap, other.heap)}
}

// measureBaseline returns the most that any replica holds, which is what the active one does.
func (w *world) measureBaseline(ctx context.Context) (baseline usage, err error) {
	err = rig.WaitFor(ctx, "every replica to be measured", func() (bool, error) {
		running := w.reference.running()
		for _, p := range running {
			u, err := p.measure(ctx)
			if err != nil {
				return false, err
			}
			baseline = baseline.atLeast(u)
		}
		return len(running) == len(w.reference.pods), nil
	})
	return baseline, err
}

func (w *world) checkResources(ctx context.Context, baseline usage) finding {
	return w.settle(ctx, "Goroutines, watches and heap return to their baseline", func(f *finding) error {
		var most usage
		var oldest time.Duration
		running := w.reference.running()
		if len(running) < len(w.reference.pods) {
			f.violate("only %d replicas run", len(running))
		}
		for _, p := range running {
			u, err := p.measure(ctx)
			if err != nil {
				return err
			}
			if u.exceeds(baseline) {
				f.violate("%s has %s", p.Name, u)
			}
			most, oldest = most.atLeast(u), max(oldest, time.Since(p.started))
		}
		f.covered = fmt.Sprintf("%s before; %s after, in processes up to %s old", baseline, most, oldest.Round(time.Second))
		return nil
	})
}

var (
	goroutineTotal = regexp.MustCompile(`^goroutine profile: total (\d+)`)
	heapAlloc      = regexp.MustCompile(`(?m)^# HeapAlloc = (\d+)`)
)

func (p *process) measure(ctx context.Context) (usage, error) {
	goroutines, goroutinesErr := p.profile(ctx, "goroutine", goroutineTotal)
	heap, heapErr := p.profile(ctx, "heap", heapAlloc)
	return usage{goroutines, p.Proxy.Open(tenuretest.Match{Verbs: []string{"watch"}}), heap}, errors.Join(goroutinesErr, heapErr)
}

// profile reads one figure from a profile, which it keeps beside the log.
func (p *process) profile(ctx context.Context, name string, figure *regexp.Regexp) (int, error) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+p.profiler+"/debug/pprof/"+name+"?debug=1&gc=1", nil)
	if err != nil {
		return 0, err
	}
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return 0, err
	}
	defer func() { _ = response.Body.Close() }()
	text, err := io.ReadAll(response.Body)
	if err := errors.Join(err, os.WriteFile(filepath.Join(filepath.Dir(p.Log.Path), name), text, 0o600)); err != nil {
		return 0, err
	}
	match := figure.FindSubmatch(text)
	if match == nil {
		return 0, fmt.Errorf("the %s profile of %s lacks %q", name, p.Name, figure)
	}
	return strconv.Atoi(string(match[1]))
}
