package schedule

import (
	"errors"
	"fmt"
	"strings"

	robfig "github.com/robfig/cron/v3"
)

const (
	// starBit is how the parser marks a field that was given as * or ?.
	starBit = 1 << 63
	// lastDayBit stands for L among the days of a month, which count from 1.
	lastDayBit = 1 << 0
)

const (
	secondField = iota
	minuteField
	hourField
	dayField
	monthField
	weekdayField
)

// field is one of a schedule's fields. values and example are for messages.
type field struct {
	index                 int
	option                robfig.ParseOption
	name, values, example string
}

var allFields = [...]field{
	{secondField, robfig.Second, "second", "0 to 59", "*/15"},
	{minuteField, robfig.Minute, "minute", "0 to 59", "*/15"},
	{hourField, robfig.Hour, "hour", "0 to 23", "9-17"},
	{dayField, robfig.Dom, "day of month", "1 to 31, or L", "15,L"},
	{monthField, robfig.Month, "month", "1 to 12, or JAN to DEC", "JAN,JUL"},
	{weekdayField, robfig.Dow, "day of week", "0 to 7, or SUN to SAT", "MON-FRI"},
}

var weekdayNumbers = strings.NewReplacer("sun", "0", "mon", "1", "tue", "2", "wed", "3", "thu", "4", "fri", "5", "sat", "6")

// parse returns a bit for each value of a lower-case list.
func (f field) parse(list string) (set uint64, err error) {
	for item := range strings.FieldsFuncSeq(list, func(r rune) bool { return r == ',' }) {
		values, err := f.parseItem(item)
		if err != nil {
			return 0, err
		}
		set |= values
	}
	if set == 0 {
		return 0, errors.New("it never fires")
	}
	return set, nil
}

func (f field) parseItem(item string) (uint64, error) {
	if f.index == dayField && item == "l" {
		return lastDayBit, nil
	}
	sets, err := parseWith(f.option, item)
	if err != nil && f.index == weekdayField {
		if set, ok := parseUpToSunday(item); ok {
			return set, nil
		}
	}
	return sets[f.index], explain(item, err)
}

// explain rewords the parser's errors for the most common slips.
func explain(item string, err error) error {
	switch {
	case err == nil:
		return nil
	case strings.Contains(err.Error(), "strconv."):
		return fmt.Errorf("%q is no number, name or range of those (L stands only for a whole day of month, and # and W are not supported)", item)
	case strings.Contains(err.Error(), "beyond end of range"):
		return fmt.Errorf("the range %q runs backwards, so write it as two with a comma between", item)
	default:
		return err
	}
}

// parseUpToSunday reads what the parser refuses: 7, and a range of weekdays that ends in 7 or SUN.
func parseUpToSunday(item string) (set uint64, ok bool) {
	span, step, stepped := strings.Cut(item, "/")
	first, last, isRange := strings.Cut(span, "-")
	if span != "7" && (!isRange || last != "7" && last != "sun") {
		return 0, false
	}
	item = weekdayNumbers.Replace(first) + "-7"
	if stepped {
		item += "/" + step
	}
	sets, err := parseWith(robfig.Hour, item) // any field that has the values 0 to 7 will do
	return sets[hourField]&0x7f | sets[hourField]>>7&1, err == nil && !strings.ContainsAny(first, "*?")
}

// parseWith gives text to a parser for one field, or for descriptors.
func parseWith(option robfig.ParseOption, text string) (sets [len(allFields)]uint64, err error) {
	if strings.Contains(text, "=") { // the parser would take it for a zone, and may panic
		return sets, errors.New("it has an equals sign")
	}
	parsed, err := robfig.NewParser(option).Parse(text)
	if err != nil {
		return sets, err
	}
	s, ok := parsed.(*robfig.SpecSchedule)
	if !ok {
		return sets, fmt.Errorf("it parses as an unknown kind of schedule, %T", parsed)
	}
	return [...]uint64{s.Second, s.Minute, s.Hour, s.Dom, s.Month, s.Dow}, nil
}
