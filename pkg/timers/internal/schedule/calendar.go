package schedule

import (
	"math"
	"math/bits"
	"time"
)

const (
	minute = 60
	hour   = 60 * minute
	day    = 24 * hour

	everyHour = 1<<24 - 1
	// searchDays covers the longest wait for a date: 29 February, across a century's missing leap year.
	searchDays = 9 * 366
)

// calendar is a set of local times in a zone. It is immutable.
type calendar struct {
	zone     *time.Location
	seconds  uint64
	minutes  uint64
	hours    uint32
	days     uint32
	months   uint16
	weekdays uint8
	// eitherDay is cron's rule that two restricted day fields are alternatives.
	eitherDay bool
	// repeats makes a local time that occurs twice a slot both times. skips drops one that does not occur.
	repeats, skips bool

	fingerprint uint64
}

// Next returns the first slot after the given time, in the calendar's zone.
//
// A calendar that matches every hour follows real time through a change of offset. Any other runs
// once for each local time: a repeated one at its first occurrence, a skipped one later by the
// length of the gap.
func (c *calendar) Next(after time.Time) time.Time {
	from := after.Unix() + 1
	for limit := from + 2*searchDays*day; from < limit; {
		span := zoneSpanAt(from, c.zone)
		if slot := c.firstIn(span, from); slot < span.end {
			return time.Unix(slot, 0).In(c.zone)
		}
		from = span.end
	}
	return time.Time{}
}

// zoneSpan is a stretch of Unix time in which a zone has one offset.
type zoneSpan struct {
	start, end int64
	offset     int64
	// jump is how far clocks moved at start: forward if positive.
	jump int64
}

func zoneSpanAt(unix int64, zone *time.Location) zoneSpan {
	at := time.Unix(unix, 0).In(zone)
	_, offset := at.Zone()
	s := zoneSpan{start: math.MinInt64, end: math.MaxInt64, offset: int64(offset)}

	start, end := at.ZoneBounds()
	if !start.IsZero() {
		_, before := start.Add(-time.Second).Zone()
		s.start, s.jump = start.Unix(), int64(offset-before)
	}
	if !end.IsZero() {
		s.end = end.Unix()
	}
	// Beyond a zone's table of transitions, ZoneBounds ends a leap year one day early.
	if s.end <= unix {
		s.end = unix + hour
	}
	return s
}

// firstIn returns the first slot from that time on, supposing that the span never ends.
func (c *calendar) firstIn(s zoneSpan, from int64) int64 {
	switch {
	case s.jump == 0, s.jump < 0 && c.repeats, s.jump > 0 && c.skips:
	case s.jump < 0:
		from = max(from, s.start-s.jump)
	case from < s.start+s.jump:
		// Read by the old offset, the skipped local times fall just after the jump.
		if skipped := c.firstAt(s.offset-s.jump, from); skipped < s.start+s.jump {
			return min(skipped, c.firstAt(s.offset, from))
		}
	}
	return c.firstAt(s.offset, from)
}

func (c *calendar) firstAt(offset, from int64) int64 {
	local, ok := c.match(from + offset)
	if !ok {
		return math.MaxInt64
	}
	return local - offset
}

// match returns the first matching time from that one on, on a plain calendar with no zone.
func (c *calendar) match(from int64) (int64, bool) {
	start := time.Unix(from, 0).UTC()
	h, m, s := start.Clock()
	midnight := start.Unix() - int64(h*hour+m*minute+s)
	for range searchDays {
		if c.matchesDate(time.Unix(midnight, 0).UTC()) {
			if sinceMidnight, ok := c.matchClock(h, m, s); ok {
				return midnight + sinceMidnight, true
			}
		}
		midnight, h, m, s = midnight+day, 0, 0, 0
	}
	return 0, false
}

func (c *calendar) matchesDate(date time.Time) bool {
	_, month, dayOfMonth := date.Date()
	if c.months&(1<<month) == 0 {
		return false
	}
	byDay, byWeekday := c.days&(1<<dayOfMonth) != 0, c.weekdays&(1<<date.Weekday()) != 0
	if c.days&lastDayBit != 0 && date.Add(day*time.Second).Day() == 1 {
		byDay = true
	}
	if c.eitherDay {
		return byDay || byWeekday
	}
	return byDay && byWeekday
}

func (c *calendar) matchClock(h, m, s int) (int64, bool) {
	if c.seconds>>s == 0 {
		m, s = m+1, 0
	}
	for ; h < 24; h, m, s = h+1, 0, 0 {
		later := c.minutes >> m
		if c.hours&(1<<h) == 0 || later == 0 {
			continue
		}
		if later&1 == 0 {
			m, s = m+bits.TrailingZeros64(later), 0
		}
		return int64(h*hour + m*minute + s + bits.TrailingZeros64(c.seconds>>s)), true
	}
	return 0, false
}
