package checkpoint

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/tenure-operator/tenure/internal/shard"
)

// Lag is how far a cache or a clock may be behind another.
const Lag = time.Minute

// Object is what a term knows of an object when it first sees it.
type Object struct {
	Key types.NamespacedName
	ID  ID
	// Schedule is the fingerprint of its schedule.
	Schedule uint64
	// Edited is when anything but its status was last written, or zero if that is unknown.
	Created, Edited time.Time
	// Initial is true if the term began with it.
	Initial bool
}

// Start says where an object starts. The zero value is as if there were no checkpoint.
type Start struct {
	// From is the time after which its slots are owed, or zero if that is unknown.
	From time.Time
	// Settled is true if that also holds against an earlier last run that the object records.
	Settled bool
	// Unchanged is true if the checkpoint has the object with this schedule. Spread is then the one that it had.
	Unchanged bool
	Spread    time.Duration

	Exception
	Requests []ID
}

// Index finds objects in a Record. It is immutable.
type Index struct {
	Record
	layouts []shard.Layout
	entries map[Scope]entry
}

type entry struct {
	position   int
	exceptions map[ID][]*Exception
}

// Index returns the Index of r.
func (r Record) Index() *Index {
	x := &Index{Record: r, entries: map[Scope]entry{}}
	for position, c := range r {
		if !slices.Contains(x.layouts, c.layout()) {
			x.layouts = append(x.layouts, c.layout())
		}
		exceptions := map[ID][]*Exception{}
		for i, g := range c.Exceptions {
			for id := range g.ids {
				exceptions[id] = append(exceptions[id], &c.Exceptions[i].Exception)
			}
		}
		x.entries[c.Scope] = entry{position: position, exceptions: exceptions}
	}
	return x
}

// Find says where an object starts in a term that sees it now.
func (x *Index) Find(o Object, now time.Time) (start Start) {
	newest := entry{position: -1}
	for _, layout := range x.layouts {
		if e, ok := x.entries[scopeOf(layout, o.Key)]; ok && e.position > newest.position {
			newest = e
		}
	}
	if newest.position < 0 {
		return start
	}
	start = x.Record[newest.position].start(o, now)
	for _, e := range newest.exceptions[o.ID] {
		if e.Answered != 0 {
			start.Requests = append(start.Requests, e.Answered)
		} else {
			start.Exception = *e
		}
	}
	return start
}

func (c *Checkpoint) start(o Object, now time.Time) Start {
	through := c.Through.Time()
	if through.After(now.Add(Lag)) {
		through = now // a clock that was far ahead must not silence the timer
	}
	inGap := func(at time.Time) bool { return at.After(through.Add(-Lag)) }
	known := c.Serving.has(uint64(o.ID))

	switch {
	case c.Anyone && o.Initial:
		return Start{From: later(through, o.Created)}
	case c.Anyone:
		return Start{}
	case known && c.Serving.has(uint64(o.ID)^o.Schedule):
		return Start{From: later(through, o.Created), Settled: true, Unchanged: true, Spread: c.Spread}
	case known && inGap(o.Edited): // it has had its new schedule since then, at the latest
		return Start{From: later(through, o.Edited), Settled: true}
	case known: // the program has changed its schedule
		return Start{From: now, Settled: true}
	case inGap(o.Created):
		return Start{From: o.Created}
	case inGap(o.Edited): // it has matched since then, at the latest
		return Start{From: o.Edited}
	default:
		return Start{}
	}
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
