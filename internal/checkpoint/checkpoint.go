package checkpoint

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"math"
	"slices"
	"time"

	"github.com/cespare/xxhash/v2"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tenure-operator/tenure/internal/shard"
)

// Time is in Unix nanoseconds, and zero for none.
type Time int64

// TimeOf returns the nearest Time to t.
func TimeOf(t time.Time) Time {
	if t.IsZero() {
		return 0
	}
	return max(Time(t.Sub(time.Unix(0, 0))), 1)
}

// Time returns the zero time for zero.
func (t Time) Time() time.Time {
	if t == 0 {
		return time.Time{}
	}
	return time.Unix(0, int64(t))
}

// ID stands for an object's UID, or for the value of a request. It has idSize bytes.
type ID uint64

const idSize = 6

// IDOf returns the ID of a UID or a request.
func IDOf[S ~string](text S) ID { return ID(xxhash.Sum64String(string(text)) >> (64 - 8*idSize)) }

// Scope is the keys that a checkpoint speaks for. The zero value is all of them.
type Scope struct {
	Shards int       `json:"shards,omitempty"`
	By     shard.Key `json:"by,omitempty"`
	// Shard is shard.Leader for the keys that have no shard.
	Shard int `json:"shard,omitempty"`
}

func (s Scope) layout() shard.Layout { return shard.Layout{Count: s.Shards, By: s.By} }

func scopeOf(layout shard.Layout, key types.NamespacedName) Scope {
	if layout.Count == 0 {
		return Scope{}
	}
	return Scope{Shards: layout.Count, By: layout.By, Shard: layout.Of(key)}
}

// Exception is what the time of a checkpoint does not say of an object.
type Exception struct {
	// Due is a slot that has had no finished run.
	Due Time `json:"due,omitempty"`
	// Last is where the object's slots count from, if they cannot be worked out without it. With Due it is
	// about those after that one.
	Last Time `json:"last,omitempty"`
	// NextRun takes the place of the next slot. Served is the last such time that has had its run.
	NextRun Time `json:"nextRun,omitempty"`
	Served  Time `json:"served,omitempty"`

	// RetryAt is when the run for RetrySlot is tried again. Slots wait for that if SlotsWait.
	RetryAt   Time `json:"retryAt,omitempty"`
	RetrySlot Time `json:"retrySlot,omitempty"`
	SlotsWait bool `json:"slotsWait,omitempty"`
	// Failures counts since the last success, and Retries since the last slot.
	Failures int32 `json:"failures,omitempty"`
	Retries  int   `json:"retries,omitempty"`

	// Answered is a request that has had its run, and Later counts those since. Such an Exception has no
	// other field, and an object may have several.
	Answered ID  `json:"answered,omitempty"`
	Later    int `json:"later,omitempty"`
}

// safeThrough returns the latest time that a checkpoint may have without this exception.
func (e Exception) safeThrough() Time {
	switch {
	case e.Due != 0 || e.RetryAt != 0:
		return min(cmp.Or(e.Due, math.MaxInt64), cmp.Or(e.RetrySlot, math.MaxInt64)) - 1
	case e.NextRun != 0:
		return 0 // only another run can set it again
	default:
		return math.MaxInt64
	}
}

// group is the objects that have the same Exception.
type group struct {
	Exception
	// Objects has their IDs, one after the other.
	Objects []byte `json:"objects"`
}

func (g group) size() int {
	data, _ := json.Marshal(g) // it has only numbers and bytes
	return len(data) + len(",")
}

func (g group) ids(yield func(ID) bool) {
	for id := range slices.Chunk(g.Objects, idSize) {
		var padded [8]byte
		copy(padded[:], id)
		if !yield(ID(binary.LittleEndian.Uint64(padded[:]))) {
			return
		}
	}
}

// Checkpoint is the state of one shard's objects at one moment.
type Checkpoint struct {
	Scope
	// Through is the time up to which only the exceptions are owed a run. It is zero if that is unknown.
	Through Time `json:"through,omitempty"`
	// Spread is the timer's.
	Spread time.Duration `json:"spread,omitempty"`

	// Serving has the objects whose slots count from Through, and their schedules. With Anyone they are unknown.
	Serving filter `json:"serving,omitempty"`
	Anyone  bool   `json:"anyone,omitempty"`

	Exceptions []group `json:"exceptions,omitempty"`
}

// IsEmpty reports whether no object would start differently without c.
func (c *Checkpoint) IsEmpty() bool {
	return !c.Anyone && len(c.Serving) == 0 && len(c.Exceptions) == 0
}

// within returns c with no more than about size bytes of exceptions. They must be in the order of [Builder.Done].
func (c Checkpoint) within(size int) Checkpoint {
	var kept []group
	for _, g := range c.Exceptions {
		if needs := g.size(); needs <= size {
			size -= needs
			kept = append(kept, g)
		} else {
			c.Through = min(c.Through, g.safeThrough())
		}
	}
	c.Exceptions = kept
	return c
}

// Builder makes a Checkpoint.
type Builder struct {
	checkpoint Checkpoint
	groups     map[Exception][]byte
}

// NewBuilder begins a checkpoint. Objects must be looked at no earlier than through.
func NewBuilder(scope Scope, through time.Time, spread time.Duration) *Builder {
	return &Builder{checkpoint: Checkpoint{Scope: scope, Through: TimeOf(through), Spread: spread}, groups: map[Exception][]byte{}}
}

// Serve notes that an object's slots count from the checkpoint. schedule is its fingerprint.
func (b *Builder) Serve(object ID, schedule uint64) {
	if b.checkpoint.Serving == nil {
		b.checkpoint.Serving = newFilter(b.checkpoint.Shards)
	}
	b.checkpoint.Serving.add(uint64(object))
	b.checkpoint.Serving.add(uint64(object) ^ schedule)
}

// Except adds an object's exception, unless that is the zero value.
func (b *Builder) Except(object ID, e Exception) {
	if e != (Exception{}) {
		ids := b.groups[e]
		b.groups[e] = binary.LittleEndian.AppendUint64(ids, uint64(object))[:len(ids)+idSize]
	}
}

// Done returns the checkpoint. The exceptions whose loss would move its time back furthest come first.
func (b *Builder) Done() Checkpoint {
	c := b.checkpoint
	for e, ids := range b.groups {
		c.Exceptions = append(c.Exceptions, group{Exception: e, Objects: ids})
	}
	slices.SortFunc(c.Exceptions, func(a, b group) int { return cmp.Compare(a.safeThrough(), b.safeThrough()) })
	return c.within(maxSize - 2*maxFilterSize)
}
