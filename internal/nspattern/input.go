package nspattern

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
)

// mistake is a form of text that a template, a shell or a habit produces, and how to fix it.
type mistake struct {
	form *regexp.Regexp
	fix  string
}

var (
	// JSON has quotes too, but they are not its main fault.
	quotedLists = []mistake{{json, listFix}}
	quotedMaps  = []mistake{{json, mapFix}}
	json        = regexp.MustCompile(`^\s*[\[{(]\s*["']`)

	// textMistakes can befall any value on its way through a manifest.
	textMistakes = []mistake{
		{regexp.MustCompile(`\$[({A-Za-z_]|\{\{|%\w+%`), "a variable was not expanded; Kubernetes expands only $(NAME), and only if the container's env has NAME"},
		{regexp.MustCompile(`<nil>|<no value>|%!\w\(`), "a template printed a value that is not set; set it"},
		{regexp.MustCompile(`^\s*--\w`), "that is another flag; give this one a value after '='"},
		{regexp.MustCompile("(^|[,=])\\s*[\"'`\u2018\u201c]"), "the quotes became part of the value, since no shell removes them from a container's args; leave them out"},
	}
	patternMistakes = []mistake{
		{regexp.MustCompile(`^\s*(map\[|[{(])|^\s*-\s`), listFix},
		{regexp.MustCompile(`=`), "that is a label selector, which has an option of its own; patterns are names and globs"},
		{regexp.MustCompile(`(^|,)\s*\^|\$\s*(,|$)|\.[*+]`), "patterns are globs and not regular expressions; write team-* for a prefix"},
		{regexp.MustCompile(`[;|:]`), "separate patterns with commas"},
	}
	labelMistakes = []mistake{
		{regexp.MustCompile(`^\s*(map\[|[\[{]|-\s)|:`), mapFix},
		{regexp.MustCompile(`=[^,]*[*?|]`), "values have no wildcards; write the key alone for any value, or team in (a,b)"},
		{regexp.MustCompile(`=\s*[^,\s]+(\s+[^,\s]|[;&])`), "separate requirements with commas, as in team=a,tier=web"},
	}

	// bracketed is a whole pattern in brackets, and ranges are those that can be meant as a class.
	bracketed = regexp.MustCompile(`^!?\s*\[[^\]]*\]$`)
	ranges    = regexp.MustCompile(`^!?\s*\[(\^\S+|([a-z]-[a-z]|[0-9]-[0-9])+)\]$`)
)

const mapFix = "that is a map or a list; write key=value pairs and separate them with commas, as in team=a,tier=web"

const listFix = `that is a list as Helm, JSON or YAML prints it; leave out the brackets, dashes and quotes, ` +
	`and separate the names with commas, as in payments,shipping (in Helm: join "," LIST)`

// ParseInput is [Parse] for what a person or a template wrote. Its errors name the likely mistake.
// It also refuses a printed list such as [payments], which is a valid glob for names of one letter.
func ParseInput(texts ...string) (List, error) {
	for _, text := range texts {
		for part := range strings.SplitSeq(text, ",") {
			if part = strings.TrimSpace(part); bracketed.MatchString(part) && !ranges.MatchString(part) {
				return List{}, fmt.Errorf("pattern %q: %s", clip(part), listFix)
			}
		}
	}
	list, err := Parse(texts...)
	if err == nil {
		return list, nil
	}
	text := strings.TrimSpace(strings.Join(texts, ","))
	if fix := fixFor(text, quotedLists, textMistakes, patternMistakes); fix != "" {
		return List{}, fmt.Errorf("pattern %q: %s", clip(text), fix)
	}
	if strings.HasPrefix(text, "[") && strings.HasSuffix(text, "]") && strings.ContainsAny(text, ", ") {
		return List{}, fmt.Errorf("pattern %q: %s", clip(text), listFix)
	}
	return List{}, err
}

// ParseLabels is labels.Parse, with errors that name the likely mistake.
func ParseLabels(text string) (labels.Selector, error) {
	selector, err := labels.Parse(text)
	if err == nil {
		return selector, nil
	}
	if fix := fixFor(text, quotedMaps, textMistakes, labelMistakes); fix != "" {
		return nil, fmt.Errorf("label selector %q: %s", clip(text), fix)
	}
	return nil, err
}

// CheckExpanded returns an error if text still has a variable, a template or quotes in it.
func CheckExpanded(text string) error {
	if fix := fixFor(text, textMistakes); fix != "" {
		return errors.New(fix)
	}
	return nil
}

func fixFor(text string, tables ...[]mistake) string {
	for _, table := range tables {
		for _, m := range table {
			if m.form.MatchString(text) {
				return m.fix
			}
		}
	}
	return ""
}

// clip keeps a list of thousands of names out of an error.
func clip(text string) string {
	const longest = 80
	if runes := []rune(text); len(runes) > longest {
		return string(runes[:longest]) + "..."
	}
	return text
}
