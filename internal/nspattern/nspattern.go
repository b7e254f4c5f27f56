// Package nspattern parses and matches ordered lists of namespace names and globs.
package nspattern

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/tenure-operator/tenure/internal/text"
)

// List is an ordered list of patterns in which the last match decides. The zero value matches nothing.
type List struct {
	patterns []pattern
	// Names are looked up, so that thousands of them cost a match no more than one does.
	names map[string]int // the last position of each
	// Globs are looked up by the text before their first wildcard, for the same reason.
	globs map[string][]int // the positions, in order
}

const wildcards = "*?["

type pattern struct {
	glob    string
	negated bool
}

// Parse splits each text at commas and joins the parts into one list. It ignores spaces around a
// part, and empty parts. A part that no namespace name can match is an error.
func Parse(texts ...string) (List, error) {
	list := List{names: map[string]int{}, globs: map[string][]int{}}
	for _, each := range texts {
		for part := range strings.SplitSeq(each, ",") {
			part = strings.TrimSpace(part)
			if part == "" {
				continue
			}
			glob, negated := strings.CutPrefix(part, "!")
			glob = strings.TrimSpace(glob)
			if err := checkGlob(glob); err != nil {
				return List{}, fmt.Errorf("pattern %q can never match a namespace: %w", text.Clip(part, longestQuote), err)
			}
			if first := strings.IndexAny(glob, wildcards); first >= 0 {
				list.globs[glob[:first]] = append(list.globs[glob[:first]], len(list.patterns))
			} else {
				list.names[glob] = len(list.patterns)
			}
			list.patterns = append(list.patterns, pattern{glob: glob, negated: negated})
		}
	}
	return list, nil
}

// Empty reports whether the list has no pattern.
func (l List) Empty() bool { return len(l.patterns) == 0 }

// Match reports whether the list selects name. A list that starts with a negation starts from all names.
func (l List) Match(name string) bool {
	last, found := l.names[name]
	for length := 0; length <= len(name) && len(l.globs) > 0; length++ {
		for _, position := range slices.Backward(l.globs[name[:length]]) {
			if position < last {
				break
			}
			if matched, _ := path.Match(l.patterns[position].glob, name); matched { // Parse has checked the syntax.
				last, found = position, true
			}
		}
	}
	if found {
		return !l.patterns[last].negated
	}
	return l.startsFromAll()
}

// Names returns, sorted, the names that the list both spells out and selects. If all is true it selects no other.
func (l List) Names() (names []string, all bool) {
	all = !l.startsFromAll()
	for _, p := range l.patterns {
		switch {
		case p.negated:
		case hasWildcard(p.glob):
			all = false
		case l.Match(p.glob):
			names = append(names, p.glob)
		}
	}
	slices.Sort(names)
	return slices.Compact(names), all
}

// String returns the list in the form that [Parse] reads.
func (l List) String() string {
	parts := make([]string, len(l.patterns))
	for i, p := range l.patterns {
		parts[i] = p.glob
		if p.negated {
			parts[i] = "!" + p.glob
		}
	}
	return strings.Join(parts, ",")
}

func hasWildcard(glob string) bool { return strings.ContainsAny(glob, wildcards) }

func (l List) startsFromAll() bool { return len(l.patterns) > 0 && l.patterns[0].negated }
