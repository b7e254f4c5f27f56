package main

import (
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/tenure-operator/tenure/internal/text"
)

// Whoever can write a Lease or a finalizer chooses text that is shown here. So all output passes
// through this file, which escapes what is not printable: control sequences, line breaks, and the
// marks that reverse the direction of text. In output for people, long text is also clipped.

// The most characters that output for people shows of one text. What Tenure itself writes fits.
const (
	maxName     = 320 // the longest name of an object or a finalizer
	maxSentence = 600
	maxNote     = 2000
)

// format is the value of --output.
type format string

const (
	formatWide format = "wide"
	formatJSON format = "json"
	formatYAML format = "yaml"
)

func (f *format) String() string { return string(*f) }
func (f *format) Type() string   { return "format" }

func (f *format) Set(text string) error {
	*f = format(text)
	switch *f {
	case "", formatWide, formatJSON, formatYAML:
		return nil
	default:
		return errors.New("use json, yaml or wide")
	}
}

func (f *format) forPeople() bool { return *f != formatJSON && *f != formatYAML }

// report is the result of a command. Its JSON form is for scripts: add fields, and never change one.
type report interface {
	describe(to *page)
}

// print writes r to standard output in the chosen format.
func (p *plugin) print(r report) error {
	var text string
	var err error
	switch p.format {
	case formatJSON:
		text, err = toJSON(r, jsonEscape)
	case formatYAML:
		text, err = toYAML(r)
	default:
		to := &page{wide: p.format == formatWide}
		r.describe(to)
		text = to.text.String()
	}
	if err == nil {
		_, err = io.WriteString(p.streams.Out, text)
	}
	return err
}

// note writes one line to standard error.
func (p *plugin) note(format string, args ...any) {
	_, _ = fmt.Fprintln(p.streams.ErrOut, abridge(fmt.Sprintf(format, args...), maxNote))
}

// page is output for people.
type page struct {
	wide bool
	text strings.Builder
}

func (p *page) line(format string, args ...any) {
	p.text.WriteString(escapeUnprintable(fmt.Sprintf(format, args...)) + "\n")
}

// table aligns rows as kubectl does. It clips every cell but the last, because one long cell would
// widen its column in every row.
func (p *page) table(indent string, rows [][]string) {
	var aligned strings.Builder
	columns := tabwriter.NewWriter(&aligned, 0, 0, 3, ' ', 0)
	for _, row := range rows {
		for i, cell := range row {
			if i < len(row)-1 {
				cell = abridge(cell, maxName)
			}
			_, _ = io.WriteString(columns, escapeUnprintable(cell)+"\t")
		}
		_, _ = io.WriteString(columns, "\n")
	}
	_ = columns.Flush() // a Builder does not fail
	for line := range strings.Lines(aligned.String()) {
		p.text.WriteString(indent + strings.TrimRight(line, " \n") + "\n")
	}
}

func unprintable(char rune) bool { return !unicode.IsPrint(char) }

// escapeUnprintable leaves quotes and backslashes alone, unlike text.Printable, because a line may quote
// text that is escaped already.
func escapeUnprintable(text string) string {
	return escape(text, func(char rune) string { return strings.Trim(strconv.QuoteRune(char), "'") })
}

// abridge returns printable text of at most limit characters. It keeps the end as well as the start,
// because a sentence goes on after the text that it quotes.
func abridge(text string, limit int) string {
	const gap = "...[clipped]..."
	chars := []rune(escapeUnprintable(text))
	if len(chars) <= limit {
		return string(chars)
	}
	kept := (limit - len(gap)) / 2
	return string(chars[:kept]) + gap + string(chars[len(chars)-kept:])
}

// escape spells out what is unprintable, and replaces bytes that are not UTF-8.
func escape(text string, spell func(rune) string) string {
	var escaped strings.Builder
	for _, char := range text {
		if unprintable(char) {
			escaped.WriteString(spell(char))
		} else {
			escaped.WriteRune(char)
		}
	}
	return escaped.String()
}

// timestamp returns a time as Kubernetes shows it, limited to the years that RFC 3339 can express.
func timestamp(t time.Time) time.Time {
	t = t.UTC().Truncate(time.Second)
	switch {
	case t.Year() < 1:
		return time.Time{}
	case t.Year() > 9999:
		return time.Date(9999, time.December, 31, 23, 59, 59, 0, time.UTC)
	default:
		return t
	}
}

// age is how long before now t was.
func age(t, now time.Time) string {
	if t.IsZero() {
		return "-"
	}
	return duration.HumanDuration(max(now.Sub(t), 0))
}

// listSome joins the first few items, or every item if all is true.
func listSome(items []string, all bool) string {
	shown := make([]string, len(items))
	for i, item := range items {
		shown[i] = abridge(item, maxName)
	}
	if all {
		return strings.Join(shown, ", ")
	}
	return text.NameSome(shown)
}

func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return strconv.Itoa(n) + " " + noun
}
