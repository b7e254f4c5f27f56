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
	// Requests have had their runs, the oldest first.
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

// For returns an Index that finds the same for the keys of a scope, and keeps as little else as it can.
func (x *Index) For(scope Scope) *Index {
	if own, ok := x.Current(scope); ok {
		return Record{own}.Index()
	}
	return x
}

// newest returns the entry that speaks for a key.
func (x *Index) newest(key types.NamespacedName) (_ entry, ok bool) {
	newest := entry{position: -1}
	for _, layout := range x.layouts {
		if e, ok := x.entries[scopeOf(layout, key)]; ok && e.position > newest.position {
			newest = e
		}
	}
	return newest, newest.position >= 0
}

// Find says where an object starts in a term that sees it now.
func (x *Index) Find(o Object, now time.Time) (start Start) {
	newest, ok := x.newest(o.Key)
	if !ok {
		return start
	}
	// A clock that is or was far ahead, be it the server's or a predecessor's, must not silence the timer.
	c, horizon := &x.Record[newest.position], now.Add(Lag)
	start = c.start(o, now)
	if start.From.After(horizon) {
		start.From = now
	}
	exceptions := slices.Clone(newest.exceptions[o.ID])
	slices.SortFunc(exceptions, func(a, b *Exception) int { return b.Later - a.Later })
	for _, e := range exceptions {
		if e.Answered != 0 {
			start.Requests = append(start.Requests, e.Answered)
		} else if !c.Through.Time().After(horizon) {
			start.Exception = *e
		}
	}
	return start
}

func (c *Checkpoint) start(o Object, now time.Time) Start {
	through := c.Through.Time()
	inGap := func(at time.Time) bool { return at.After(through.Add(-Lag)) }
	known := c.Serving.has(uint64(o.ID))

	switch {
	case c.Anyone && o.Initial:
		return Start{From: later(through, o.Created)}
	case known && c.Serving.has(uint64(o.ID)^o.Schedule):
		return Start{From: later(through, o.Created), Settled: true, Unchanged: true, Spread: c.Spread}
	case known && inGap(o.Edited): // it has had its new schedule since then, at the latest
		return Start{From: later(through, o.Edited), Settled: true}
	case known: // the program has changed its schedule
		return Start{From: now, Settled: true}
	case !o.Initial: // it has joined later
		return Start{}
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
