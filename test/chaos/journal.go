package main

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"
)

// journal counts the steps, and keeps a timeline to read beside the logs after a violation.
type journal struct {
	mu       sync.Mutex
	timeline *os.File
	tallies  map[string]tally
}

type tally struct{ tried, tookEffect int }

func newJournal(dir string) (*journal, error) {
	timeline, err := os.Create(filepath.Join(dir, "timeline"))
	return &journal{timeline: timeline, tallies: map[string]tally{}}, err
}

func (j *journal) close() { _ = j.timeline.Close() }

func (j *journal) note(format string, args ...any) {
	_, _ = fmt.Fprintf(j.timeline, "%s %s\n", clock(time.Now()), fmt.Sprintf(format, args...))
}

func (j *journal) count(name string, tookEffect bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	t := j.tallies[name]
	t.tried++
	if tookEffect {
		t.tookEffect++
	}
	j.tallies[name] = t
}

func (j *journal) printFaults(processes []processRecord) {
	j.mu.Lock()
	defer j.mu.Unlock()
	fmt.Printf("\n%-30s %6s %12s\n", "Fault", "tried", "took effect")
	for _, name := range slices.Sorted(maps.Keys(j.tallies)) {
		fmt.Printf("  %-28s %6d %12d\n", name, j.tallies[name].tried, j.tallies[name].tookEffect)
	}
	var gone, unauthorized int
	for _, p := range processes {
		gone += p.gone
		unauthorized += p.unauthorized
	}
	fmt.Printf("The API server answered the %d processes with %d 410s and %d 401s.\n", len(processes), gone, unauthorized)
}

// clock is the time of day as the logs have it.
func clock(t time.Time) string { return t.UTC().Format("15:04:05.000000") }
