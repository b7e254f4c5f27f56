package nsselector

import (
	"fmt"
	"slices"
	"strings"
)

// maxNamespaces is twice what Kubernetes itself is tested with.
const maxNamespaces = 20_000

var (
	errTooMany = fmt.Errorf("more than %d namespaces are watched, which is not supported; "+
		"narrow the selection, split it between deployments, or use the stock cache for the whole cluster", maxNamespaces)
	errRecordFull = fmt.Errorf("the namespaces do not all fit in the record, so some would not drain after a restart; "+
		"a ConfigMap holds 1 MiB, which is enough for %d of any name; narrow the selection, or split it between deployments", 9_000)
)

// limitErrorLocked says which limit is exceeded. The namespaces are served all the same.
func (s *Selector) limitErrorLocked() error {
	switch {
	case len(s.members) > maxNamespaces:
		return errTooMany
	case s.opts.hasRecord() && s.recordBytes > recordCapacity:
		return errRecordFull
	default:
		return nil
	}
}

// checkLimitsLocked must follow each change of the members or their UIDs.
func (s *Selector) checkLimitsLocked() {
	err := s.limitErrorLocked()
	if (err != nil) == s.overLimit {
		return
	}
	if s.overLimit = err != nil; s.overLimit {
		s.log.Error(err, "Too many namespaces")
	}
	s.publishKnowledgeLocked()
}

// reportEmptyLocked logs that nothing is selected, once each time that it comes to that.
func (s *Selector) reportEmptyLocked() {
	empty := s.selectedCount == 0
	if empty && !s.reportedEmpty && isClosed(s.known) && s.unknownError() == nil {
		s.reportedEmpty = true
		s.log.Info("The selection matches no namespace, so nothing is served; the pattern for all namespaces is *",
			"patterns", abbreviate(s.selection.patterns.String()), "labels", abbreviate(s.selection.labelsText))
	}
	s.reportedEmpty = s.reportedEmpty && empty
}

// reportMissingLocked logs, once for each selection, the names in it that no namespace has.
func (s *Selector) reportMissingLocked() {
	if s.directory.entries == nil || s.checkedNames == s.selection {
		return
	}
	s.checkedNames = s.selection
	missing := slices.DeleteFunc(slices.Clone(s.selection.names), func(name string) bool {
		_, exists := s.directory.entries[name]
		return exists
	})
	if len(missing) > 0 {
		s.log.Info("Some of the selected names are not namespaces yet", "count", len(missing), "names", abbreviate(strings.Join(missing, ",")))
	}
}

// abbreviate keeps a log line short. text is ASCII.
func abbreviate(text string) string {
	const longest = 200
	if len(text) > longest {
		return text[:longest] + "..."
	}
	return text
}
