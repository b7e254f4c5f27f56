package main

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/tenure-operator/tenure/cmd/kubebuilder-tenure/internal/scaffold"
)

// edit returns the files that change, and prints a summary of them.
func edit(req request, terminal io.Writer) (map[string]string, error) {
	features, err := parseArgs(req.Args)
	if err != nil {
		return nil, err
	}
	result, err := scaffold.Apply(req.Config, req.Universe, features)
	if unrecognised, ok := errors.AsType[*scaffold.UnrecognisedError](err); ok {
		// kubebuilder would log this as one quoted line.
		_, _ = fmt.Fprintf(terminal, "Nothing was changed: %v.\n\n%s\nThen run this command again, for the RBAC and the timers' files.\n\n", err, unrecognised.Lines)
	}
	if err != nil {
		return nil, err
	}
	_, _ = io.WriteString(terminal, summary(result, req.Universe))
	return result.Files, nil
}

func summary(result scaffold.Result, before map[string]string) string {
	var lines []string
	for _, name := range slices.Sorted(maps.Keys(result.Files)) {
		verb := "Created "
		if _, existed := before[name]; existed {
			verb = "Updated "
		}
		lines = append(lines, verb+name)
	}
	switch {
	case len(lines) > 0:
		lines = append(lines, "", "Next, run:", "  go get "+scaffold.Module+"@"+version(), "  "+strings.Join(result.Commands, "\n  "), "")
	case len(result.Grants) > 0:
		lines = append(lines, "Nothing to change in the project's files.", "")
	default:
		return "Nothing to change: the project has all of that.\n"
	}
	for _, note := range result.Notes {
		lines = append(lines, "- "+note)
	}
	if len(result.Grants) > 0 {
		lines = append(lines, "", "Grant these rules to the operator's ServiceAccount.")
	}
	for _, grant := range result.Grants {
		lines = append(lines, "", "# "+grant.Where+", for: "+grant.Purpose, strings.TrimSuffix(grant.Rules, "\n"))
	}
	return strings.Join(lines, "\n") + "\n"
}

// version returns the library version that the generated code was written for. A build from a checkout
// has no checksum, and its version may not be downloadable, so it gives "latest".
func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Sum != "" {
		return info.Main.Version
	}
	return "latest"
}
