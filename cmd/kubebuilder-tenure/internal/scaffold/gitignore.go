package scaffold

import (
	"path"
	"strings"
)

// isIgnored reports whether the project's .gitignore files exclude a file. What git ignores is a
// by-product, which nobody deploys and a clone does not have.
func (w *workspace) isIgnored(name string) bool {
	segments := strings.Split(name, "/")
	// Nothing below an excluded folder can be included again.
	for end := 1; end <= len(segments); end++ {
		ignored := false
		for start := range end {
			text, _ := w.read(path.Join(path.Join(segments[:start]...), ".gitignore"))
			for line := range strings.Lines(text) {
				pattern, negated := strings.CutPrefix(strings.TrimRight(line, " \n"), "!")
				if matchesIgnore(pattern, segments[start:end], end < len(segments)) {
					ignored = !negated
				}
			}
		}
		if ignored {
			return true
		}
	}
	return false
}

func matchesIgnore(pattern string, segments []string, isFolder bool) bool {
	pattern, onlyFolders := strings.CutSuffix(pattern, "/")
	if pattern == "" || pattern[0] == '#' || onlyFolders && !isFolder {
		return false
	}
	if !strings.Contains(pattern, "/") {
		pattern = "**/" + pattern
	}
	pattern = strings.ReplaceAll(strings.TrimPrefix(pattern, "/"), "[!", "[^")
	return matchesSegments(strings.Split(pattern, "/"), segments)
}

func matchesSegments(patterns, segments []string) bool {
	switch {
	case len(patterns) == 0 || len(segments) == 0:
		return len(patterns) == len(segments)
	case patterns[0] == "**":
		return len(patterns) == 1 || matchesSegments(patterns[1:], segments) || matchesSegments(patterns, segments[1:])
	default:
		matched, _ := path.Match(patterns[0], segments[0]) // for git too, a bad pattern matches nothing
		return matched && matchesSegments(patterns[1:], segments[1:])
	}
}
