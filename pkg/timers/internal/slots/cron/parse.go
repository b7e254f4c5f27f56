// Package cron evaluates CronJob's dialect of cron, correctly across changes of a zone's offset.
//
// It borrows robfig/cron's parser but not its evaluation, which misses and doubles runs around
// daylight saving.
package cron

import (
	"errors"
	"fmt"
	"strings"
	"time"

	robfig "github.com/robfig/cron/v3"
)

// starBit is how the parser marks a field that was given as * or ?.
const starBit = 1 << 63

// Spec is a parsed schedule: a Calendar or, for @every, a Period.
type Spec struct {
	Calendar *Calendar
	Period   time.Duration
}

// Parse reads five fields or a descriptor such as @daily, in any letter case and spacing.
// It refuses a schedule that can never fire.
func Parse(text string, zone *time.Location) (Spec, error) {
	text = strings.ToLower(strings.Join(strings.Fields(text), " "))
	if text == "" {
		return Spec{}, errors.New(`it is empty; give five fields, as in "30 2 * * *", or a descriptor such as @daily`)
	}
	if strings.HasPrefix(text, "tz=") || strings.HasPrefix(text, "cron_tz=") {
		return Spec{}, errors.New("it names a time zone; remove the prefix and give the zone separately")
	}
	if duration, ok := strings.CutPrefix(text, "@every "); ok {
		return parsePeriod(duration)
	}

	parsed, err := robfig.ParseStandard(text)
	if err != nil {
		return Spec{}, err
	}
	fields, ok := parsed.(*robfig.SpecSchedule)
	if !ok {
		return Spec{}, fmt.Errorf("it parses as an unknown kind of schedule, %T", parsed)
	}
	calendar := &Calendar{
		zone:      zone,
		minutes:   fields.Minute &^ starBit,
		hours:     uint32(fields.Hour),
		days:      uint32(fields.Dom),
		months:    uint16(fields.Month),
		weekdays:  uint8(fields.Dow),
		eitherDay: (fields.Dom|fields.Dow)&starBit == 0,
	}
	if _, fires := calendar.match(0); !fires {
		return Spec{}, errors.New("it never fires; choose a day that exists in one of its months, and leave no field empty")
	}
	return Spec{Calendar: calendar}, nil
}

// parsePeriod does not use the parser, which would turn a zero or negative period into a second.
func parsePeriod(text string) (Spec, error) {
	period, err := time.ParseDuration(strings.ReplaceAll(text, " ", ""))
	if err != nil {
		return Spec{}, err
	}
	if period <= 0 {
		return Spec{}, fmt.Errorf("its period is %v; give a positive one", period)
	}
	return Spec{Period: period}, nil
}
