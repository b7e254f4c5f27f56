package schedule

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/cespare/xxhash/v2"
	robfig "github.com/robfig/cron/v3"
)

// dialect is the fields that a schedule must have.
type dialect struct {
	fields  []field
	example string
	// otherwise is the advice for a schedule in the other dialect.
	otherwise string
}

var (
	withMinutes = dialect{
		fields: allFields[minuteField:], example: "30 2 * * *",
		otherwise: "if the first is the second, use timers.CronWithSeconds",
	}
	withSeconds = dialect{
		fields: allFields[:], example: "0 30 2 * * *",
		otherwise: "if the first is the minute, use timers.Cron",
	}
)

// ParseCron reads five fields or a descriptor such as @daily, in any letter case and spacing. It refuses a
// schedule that can never fire. The result is an [Interval] for @every, and otherwise a calendar.
//
// It borrows robfig/cron's parser but not its evaluation, which misses and doubles runs around daylight saving.
func ParseCron(text string, zone *time.Location) (Schedule, error) {
	return withMinutes.parse(text, zone)
}

// ParseCronWithSeconds is [ParseCron] for six fields, of which the first is the second.
func ParseCronWithSeconds(text string, zone *time.Location) (Schedule, error) {
	return withSeconds.parse(text, zone)
}

func (d dialect) parse(text string, zone *time.Location) (Schedule, error) {
	words := strings.Fields(strings.ToLower(text))
	switch {
	case len(words) == 0:
		return nil, fmt.Errorf("it is empty; give %d fields, as in %q, or a descriptor such as @daily", len(d.fields), d.example)
	case strings.HasPrefix(words[0], "tz="), strings.HasPrefix(words[0], "cron_tz="):
		return nil, fmt.Errorf("its first field names a time zone; give the zone separately, and only the times here, as in %q", d.example)
	case words[0] == "@every":
		return parsePeriod(strings.Join(words[1:], ""))
	case strings.HasPrefix(words[0], "@"):
		return parseDescriptor(strings.Join(words, " "), zone)
	case len(words) != len(d.fields):
		return nil, d.wrongCount(len(words))
	}

	sets := [len(allFields)]uint64{secondField: 1}
	for i, f := range d.fields {
		set, err := f.parse(words[i])
		if err != nil {
			return nil, fmt.Errorf("the %s field is %q: %w; it takes %s, as in %q", f.name, words[i], err, f.values, d.exampleWith(i))
		}
		sets[len(allFields)-len(d.fields)+i] = set
	}
	parsed := newCalendar(sets, zone)
	if _, fires := parsed.match(0); !fires {
		return nil, fmt.Errorf("it never fires, since none of its months has the day of month %q; choose another, or L for the last, as in %q",
			words[len(words)-3], d.exampleWith(len(words)-3))
	}
	return parsed, nil
}

func (d dialect) wrongCount(count int) error {
	var names []string
	for _, f := range d.fields {
		names = append(names, f.name)
	}
	err := fmt.Errorf("give %d fields (%s), as in %q, and not %d", len(d.fields), strings.Join(names, ", "), d.example, count)
	if count == len(withMinutes.fields) || count == len(withSeconds.fields) {
		return fmt.Errorf("%w; %s", err, d.otherwise)
	}
	if count == 1 {
		return fmt.Errorf(`%w; a descriptor or a period begins with @, as in "@daily" and "@every 30m"`, err)
	}
	return err
}

// exampleWith returns a valid schedule that shows what its field at this index can hold.
func (d dialect) exampleWith(index int) string {
	words := strings.Fields(d.example)
	words[index] = d.fields[index].example
	return strings.Join(words, " ")
}

func newCalendar(sets [len(allFields)]uint64, zone *time.Location) *calendar {
	c := &calendar{
		zone:      zone,
		seconds:   sets[secondField] &^ starBit,
		minutes:   sets[minuteField] &^ starBit,
		hours:     uint32(sets[hourField]),
		days:      uint32(sets[dayField]),
		months:    uint16(sets[monthField]),
		weekdays:  uint8(sets[weekdayField]),
		eitherDay: (sets[dayField]|sets[weekdayField])&starBit == 0,
	}
	c.repeats, c.skips = c.hours == everyHour, c.hours == everyHour
	c.fingerprint = xxhash.Sum64(fmt.Append(nil, sets, " ", ZoneName(zone)))
	return c
}

func parseDescriptor(text string, zone *time.Location) (Schedule, error) {
	sets, err := parseWith(robfig.Descriptor, text)
	if err != nil {
		return nil, errors.New(`the descriptor is unknown; use @hourly, @daily, @weekly, @monthly, @yearly or a period, as in "@every 90m"`)
	}
	return newCalendar(sets, zone), nil
}

// parsePeriod does not use the parser, which would turn a zero or negative period into a second.
func parsePeriod(text string) (Schedule, error) {
	period, err := time.ParseDuration(text)
	if err != nil {
		return nil, fmt.Errorf(`its period is wrong: %w; use the units h, m and s, as in "@every 90m"`, err)
	}
	if period <= 0 {
		return nil, fmt.Errorf(`its period is %v; give a positive one, as in "@every 90m"`, period)
	}
	return Interval{Period: period, Waits: true}, nil
}

// ZoneName tells zones apart, also fixed ones that have no name.
func ZoneName(zone *time.Location) string {
	_, offset := time.Unix(0, 0).In(zone).Zone()
	return zone.String() + "/" + strconv.Itoa(offset)
}
