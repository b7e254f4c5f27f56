package checkpoint

import (
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/tenure-operator/tenure/internal/shard"
)

const (
	version = 1
	// maxSize leaves room in the 256 KiB that an object's annotations may have.
	maxSize = 200 << 10
)

// Record has a timer's checkpoints, in the order in which they were written. The last one whose scope has a
// key speaks for it, whatever the number of shards was then.
type Record []Checkpoint

// Since returns a Record which says only that nothing is owed before that time. The zero time says nothing.
func Since(through time.Time) Record { return Record{{Through: TimeOf(through), Anyone: true}} }

// With returns r with newer checkpoints, and without those that then speak for no key.
func (r Record) With(newer ...Checkpoint) Record {
	var kept Record
	seen, counts := map[Scope]bool{}, map[shard.Layout]int{}
	for _, c := range slices.Backward(slices.Concat(r, newer)) {
		if seen[c.Scope] {
			continue
		}
		seen[c.Scope] = true
		kept = append(kept, c)
		counts[c.layout()]++
		if counts[c.layout()] > c.Shards { // every shard, and the leader
			break
		}
	}
	slices.Reverse(kept)
	return kept
}

// Current returns the checkpoint of a scope, if that is known to speak for all of its keys.
func (r Record) Current(scope Scope) (_ Checkpoint, ok bool) {
	for _, c := range slices.Backward(r) {
		if c.Scope == scope {
			return c, true
		}
		if c.layout() != scope.layout() {
			break
		}
	}
	return Checkpoint{}, false
}

type stored struct {
	Version     int    `json:"version"`
	Checkpoints Record `json:"checkpoints"`
}

// encode leaves out what does not fit: the exceptions of the shards that have most, and then earlier layouts.
func (r Record) encode() string {
	r = slices.Clone(r)
	for room := maxSize; ; room /= 2 {
		data, _ := json.Marshal(stored{Version: version, Checkpoints: r}) // it has only numbers, bytes and text
		switch {
		case len(data) <= maxSize:
			return string(data)
		case room == 0:
			r = r.withOneLayout()
		default:
			for i := range r {
				r[i] = r[i].within(room / 2)
			}
		}
	}
}

// withOneLayout merges all that was written before the last change of layout into one time. r must have no
// exceptions.
func (r Record) withOneLayout() Record {
	first := len(r) - 1
	for first > 0 && r[first-1].layout() == r[first].layout() {
		first--
	}
	earlier := Checkpoint{Through: r[0].Through, Anyone: true}
	for _, c := range r[:first] {
		earlier.Through = min(earlier.Through, c.Through)
	}
	return append(Record{earlier}, r[first:]...)
}

func decode(text string) (Record, error) {
	var s stored
	err := json.Unmarshal([]byte(text), &s)
	switch {
	case s.Version > version:
		return nil, fmt.Errorf("a later release has written it, in version %d", s.Version)
	case err != nil:
		return nil, fmt.Errorf("it is malformed: %w", err)
	case s.Version < version || len(s.Checkpoints) == 0:
		return nil, fmt.Errorf("it is malformed: it has version %d and %d checkpoints", s.Version, len(s.Checkpoints))
	}
	for i, c := range s.Checkpoints {
		if !c.isValid() {
			return nil, fmt.Errorf("it is malformed: checkpoint %d has a field that is out of range", i)
		}
	}
	return s.Checkpoints, nil
}

func (c *Checkpoint) isValid() bool {
	sharded := c.Shards > 0 && c.Shards <= shard.MaxCount && c.Shard >= shard.Leader && c.Shard < c.Shards &&
		(c.By == shard.ByNamespace || c.By == shard.ByObject)
	isCut := func(g group) bool { return len(g.Objects)%idSize != 0 }
	return (sharded || c.Scope == Scope{}) && c.Through >= 0 && c.Spread >= 0 && len(c.Serving) <= maxFilterSize &&
		!slices.ContainsFunc(c.Exceptions, isCut)
}
