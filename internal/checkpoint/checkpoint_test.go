package checkpoint

import (
	"fmt"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/types"
	"pgregory.net/rapid"

	"github.com/tenure-operator/tenure/internal/shard"
)

var noon = time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)

const nightly, hourly = 11, 22

func object(name string) Object {
	return Object{
		Key: types.NamespacedName{Namespace: "ns", Name: name}, ID: IDOf(name), Schedule: nightly,
		Created: noon.AddDate(0, -1, 0), Edited: noon.AddDate(0, -1, 0), Initial: true,
	}
}

func stores(g Gomega, r Record) *Index {
	text := r.encode()
	g.Expect(len(text)).To(BeNumerically("<=", maxSize))
	decoded, err := decode(text)
	g.Expect(err).NotTo(HaveOccurred())
	return decoded.Index()
}

func TestWhereAnObjectStarts(t *testing.T) {
	b := NewBuilder(Scope{}, noon, time.Minute)
	b.Serve(IDOf("served"), nightly)
	index := stores(NewWithT(t), Record{b.Done()})
	now, inGap := noon.Add(2*time.Hour), noon.Add(time.Hour)

	for name, c := range map[string]struct {
		name string
		edit func(*Object)
		want Start
	}{
		"unchanged":                  {"served", func(*Object) {}, Start{From: noon, Settled: true, Unchanged: true, Spread: time.Minute}},
		"edited, but for a schedule": {"served", func(o *Object) { o.Edited = inGap }, Start{From: noon, Settled: true, Unchanged: true, Spread: time.Minute}},
		"given another schedule":     {"served", func(o *Object) { o.Schedule, o.Edited = hourly, inGap }, Start{From: inGap, Settled: true}},
		"in a changed program":       {"served", func(o *Object) { o.Schedule = hourly }, Start{From: now, Settled: true}},
		"created in the gap":         {"other", func(o *Object) { o.Created, o.Edited = inGap, now }, Start{From: inGap}},
		"matching since the gap":     {"other", func(o *Object) { o.Edited = inGap }, Start{From: inGap}},
		"never served":               {"other", func(*Object) {}, Start{}},
	} {
		t.Run(name, func(t *testing.T) {
			o := object(c.name)
			c.edit(&o)
			NewWithT(t).Expect(index.Find(o, now)).To(BeComparableTo(c.want))
		})
	}
}

func TestACheckpointFromTheFutureSilencesNothing(t *testing.T) {
	NewWithT(t).Expect(Since(noon.AddDate(1, 0, 0)).Index().Find(object("a"), noon).From).To(BeTemporally("==", noon))
}

// What this release stores must be read by every later one.
func TestVersionOneIsRead(t *testing.T) {
	const stored = `{"version":1,"checkpoints":[{"shards":1024,"by":"object","shard":401,"through":1767268800000000000,"spread":3600000000000,"serving":"CAAEAAAACAAAAAIABACAAA==",` +
		`"exceptions":[{"due":1,"last":2,"nextRun":3,"served":4,"retryAt":5,"retrySlot":6,"slotsWait":true,"failures":7,"retries":8,"objects":"jKnxxE7S"},` +
		`{"answered":55097589212265,"objects":"jKnxxE7S"}]}]}`
	g := NewWithT(t)
	b := NewBuilder(Scope{Shards: 1024, By: shard.ByObject, Shard: shard.Layout{Count: 1024, By: shard.ByObject}.Of(object("a").Key)}, noon, time.Hour)
	b.Serve(IDOf("a"), nightly)
	e := Exception{Due: 1, Last: 2, NextRun: 3, Served: 4, RetryAt: 5, RetrySlot: 6, SlotsWait: true, Failures: 7, Retries: 8}
	b.Except(IDOf("a"), e)
	b.Except(IDOf("a"), Exception{Answered: IDOf("now")})
	g.Expect(Record{b.Done()}.encode()).To(Equal(stored))

	record, err := decode(stored)
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(record.Index().Find(object("a"), noon)).To(BeComparableTo(Start{
		From: noon, Settled: true, Unchanged: true, Spread: time.Hour, Exception: e, Requests: []ID{IDOf("now")},
	}))
}

func TestWhatCannotBeUnderstoodIsRefused(t *testing.T) {
	for text, want := range map[string]string{
		``:                                    "malformed",
		`null`:                                "malformed",
		`{"version":1}`:                       "malformed",
		`{"version":1,"checkpoints":[{"thr`:   "malformed",
		`{"version":2,"checkpoints":"other"}`: "a later release",
		`{"version":1,"checkpoints":[{"shards":-1}]}`:                       "out of range",
		`{"version":1,"checkpoints":[{"shards":2,"by":"colour"}]}`:          "out of range",
		`{"version":1,"checkpoints":[{"exceptions":[{"objects":"AA=="}]}]}`: "out of range",
	} {
		_, err := decode(text)
		NewWithT(t).Expect(err).To(MatchError(ContainSubstring(want)), text)
	}
}

func TestItsSizeDoesNotGrowWithTheObjects(t *testing.T) {
	size := func(objects int) int {
		b := NewBuilder(Scope{}, noon, 0)
		for i := range objects {
			b.Serve(ID(i), nightly)
		}
		return len(Record{b.Done()}.encode())
	}
	NewWithT(t).Expect(size(100_000)).To(Equal(size(1)))
}

func TestWhatDoesNotFitMovesTheTimeBack(t *testing.T) {
	g := NewWithT(t)
	const objects = 20_000
	due := func(i int) time.Time { return noon.Add(-time.Duration(i+1) * time.Second) }
	b := NewBuilder(Scope{}, noon, 0)
	for i := range objects {
		b.Serve(IDOf(fmt.Sprint(i)), nightly)
		b.Except(IDOf(fmt.Sprint(i)), Exception{Due: TimeOf(due(i))})
	}
	index, listed := stores(g, Record{b.Done()}), 0
	for i := range objects {
		if start := index.Find(object(fmt.Sprint(i)), noon); start.Due == TimeOf(due(i)) {
			listed++
		} else if !start.From.Before(due(i)) {
			t.Fatalf("the slot at %s is lost: the object starts from %s", due(i), start.From)
		}
	}
	g.Expect(listed).To(And(BeNumerically(">", 1000), BeNumerically("<", objects)))
}

func TestObjectsThatWaitForOneSlotTakeLittleRoom(t *testing.T) {
	g := NewWithT(t)
	b := NewBuilder(Scope{}, noon, 0)
	for i := range 20_000 {
		b.Except(IDOf(fmt.Sprint(i)), Exception{Due: TimeOf(noon.Add(-time.Hour))})
	}
	g.Expect(stores(g, Record{b.Done()}).Record[0].Through).To(Equal(TimeOf(noon)))
}

func TestAKeyStartsNoLaterThanItsLastCheckpointThroughAnyChangeOfLayout(t *testing.T) {
	layouts := []shard.Layout{{}, {Count: 1, By: shard.ByObject}, {Count: 3, By: shard.ByObject}, {Count: 2, By: shard.ByNamespace}}
	rapid.Check(t, func(t *rapid.T) {
		record, now, want := Since(noon), noon, map[string]time.Time{}
		names := []string{"a", "b", "c", "d", "e"}
		for range rapid.IntRange(1, 30).Draw(t, "writes") {
			now = now.Add(time.Second)
			layout, scope := rapid.SampledFrom(layouts).Draw(t, "layout"), Scope{}
			if layout.Count > 0 {
				scope = Scope{Shards: layout.Count, By: layout.By, Shard: rapid.IntRange(shard.Leader, layout.Count-1).Draw(t, "shard")}
			}
			b := NewBuilder(scope, now, 0)
			for _, name := range names {
				if scopeOf(layout, object(name).Key) == scope {
					b.Serve(IDOf(name), nightly)
					want[name] = now
				}
			}
			record = record.With(b.Done())
		}
		for _, name := range names {
			if got := stores(NewWithT(t), record).Find(object(name), now).From; !got.Equal(later(noon, want[name])) {
				t.Fatalf("%s starts from %s, not %s", name, got, want[name])
			}
		}
	})
}

func TestEarlierLayoutsGoOnceTheyAreReplacedOrDoNotFit(t *testing.T) {
	g := NewWithT(t)
	record, now := Since(noon), noon
	write := func(count, upTo int) {
		now = now.Add(time.Second)
		var all []Checkpoint
		for number := shard.Leader; number < upTo; number++ {
			b := NewBuilder(Scope{Shards: count, By: shard.ByNamespace, Shard: number}, now, time.Hour)
			b.Serve(IDOf("a"), nightly)
			all = append(all, b.Done())
		}
		record = record.With(all...)
	}
	write(4, 4)
	g.Expect(record).To(HaveLen(5))
	write(1022, 1021)
	write(1023, 1022)
	write(1024, 0)
	g.Expect(stores(g, record).Find(object("a"), now).From).To(BeTemporally("==", noon.Add(time.Second)))
	write(2, 2)
	g.Expect(record).To(HaveLen(3))
}
