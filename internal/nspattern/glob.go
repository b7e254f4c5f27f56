package nspattern

import (
	"errors"
	"fmt"
	"path"
	"strings"
	"unicode"
	"unicode/utf8"
)

// A namespace name is an RFC 1123 label.
const (
	alphabet  = "abcdefghijklmnopqrstuvwxyz0123456789-"
	maxLength = 63
)

// checkGlob says why glob matches no valid namespace name, if so.
func checkGlob(glob string) error {
	if glob == "" {
		return errors.New("a name or glob must follow the '!'")
	}
	var positions []string // for each character that the glob demands, those that it allows
	for rest := glob; rest != ""; {
		if rest[0] == '*' {
			rest = rest[1:]
			continue
		}
		allowed, width, err := position(rest)
		if err != nil {
			return err
		}
		positions, rest = append(positions, allowed), rest[width:]
	}
	if len(positions) == 0 {
		return nil
	}

	shortest := len(positions)
	if positions[0] == "-" {
		if !strings.HasPrefix(glob, "*") {
			return errors.New("names start with a letter or a digit")
		}
		shortest++
	}
	if positions[len(positions)-1] == "-" {
		if !strings.HasSuffix(glob, "*") {
			return errors.New("names end with a letter or a digit; for a prefix, add '*'")
		}
		shortest++
	}
	if shortest > maxLength {
		return fmt.Errorf("it needs %d characters, and names have at most %d", shortest, maxLength)
	}
	return nil
}

// position returns the characters that the start of glob allows, and how many bytes of it say so.
func position(glob string) (allowed string, width int, err error) {
	switch first, _ := utf8.DecodeRuneInString(glob); {
	case first == '?':
		return alphabet, 1, nil
	case first == '[':
		return class(glob)
	case strings.ContainsRune(alphabet, first):
		return glob[:1], 1, nil
	case unicode.IsSpace(first):
		return "", 0, errors.New("names have no spaces; separate patterns with commas")
	case unicode.IsUpper(first):
		return "", 0, fmt.Errorf("names are lower case, and %q is not", first)
	case first == '!':
		return "", 0, errors.New("'!' negates only at the start of a pattern, and only once")
	default:
		return "", 0, fmt.Errorf("names have only a-z, 0-9 and '-', not %q; the wildcards are '*', '?' and '[a-z]'", first)
	}
}

func class(glob string) (allowed string, width int, err error) {
	width = strings.IndexByte(glob, ']') + 1
	if width == 0 {
		return "", 0, errors.New("a '[' is not closed; note that a comma ends the pattern")
	}
	text := glob[:width]
	if strings.HasPrefix(text, "[!") {
		// path.Match would take the '!' as a member, and so select what a shell user meant to exclude.
		return "", 0, errors.New("a class is negated with '[^', not '[!'")
	}
	for _, char := range alphabet {
		matched, err := path.Match(text, string(char))
		if err != nil {
			return "", 0, fmt.Errorf(`%q is not a class such as [a-z0-9] or [a\-]`, text)
		}
		if matched {
			allowed += string(char)
		}
	}
	if allowed == "" {
		return "", 0, fmt.Errorf("%q allows none of a-z, 0-9 and '-'", text)
	}
	return allowed, width, nil
}
