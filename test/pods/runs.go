package main

import (
	"bufio"
	"context"
	"strings"
	"sync"
	"time"
)

// runs knows when each Rotation last rotated, by this machine's clock.
type runs struct {
	mu      sync.Mutex
	counts  map[string]string
	last    map[string]time.Time
	longest time.Duration
}

func (c *cluster) watchRuns(ctx context.Context) (*runs, error) {
	watch := c.command(ctx, "get", "rotations.tenure.dev", "--watch", `--output=jsonpath={.metadata.name} {.status.rotations}{"\n"}`)
	output, err := watch.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := watch.Start(); err != nil {
		return nil, err
	}
	r := &runs{counts: map[string]string{}, last: map[string]time.Time{}}
	go func() {
		for lines := bufio.NewScanner(output); lines.Scan(); {
			name, count, _ := strings.Cut(lines.Text(), " ")
			r.saw(name, count)
		}
		_ = watch.Wait() // if it ends early, that shows as a gap
	}()
	return r, nil
}

func (r *runs) saw(name, count string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if count == r.counts[name] {
		return
	}
	if last, ranBefore := r.last[name]; ranBefore {
		r.longest = max(r.longest, time.Since(last))
	}
	r.counts[name], r.last[name] = count, time.Now()
}

// objects counts those that have ever rotated.
func (r *runs) objects() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.last)
}

// takeLongestGap returns the longest since the last call, those that have not ended included.
func (r *runs) takeLongestGap() time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	longest := r.longest
	for _, last := range r.last {
		longest = max(longest, time.Since(last))
	}
	r.longest = 0
	return longest
}
