package nspattern

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/tenure-operator/tenure/internal/text"
)

// longestQuote keeps a list of thousands of names out of an error.
const longestQuote = 80

const example = "write names and globs with commas between them, as in payments,team-*,!team-old"

// ranges is the inside of brackets that can be meant as a class.
var ranges = regexp.MustCompile(`^(\^\S+|([a-z]-[a-z]|[0-9]-[0-9])+)$`)

// ParseInput is [Parse] for what a person or a template wrote. Its errors show a valid list. It also
// refuses a printed list such as [payments], which is a valid glob for names of one letter.
func ParseInput(texts ...string) (List, error) {
	list, err := Parse(texts...)
	if err != nil {
		return List{}, fmt.Errorf("%w; %s", err, example)
	}
	for _, p := range list.patterns {
		last := len(p.glob) - 1
		bracketed := p.glob[0] == '[' && strings.IndexByte(p.glob, ']') == last
		if bracketed && !ranges.MatchString(p.glob[1:last]) {
			return List{}, fmt.Errorf("pattern %q is a printed list; %s", text.Clip(p.glob, longestQuote), example)
		}
	}
	return list, nil
}
