package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/tenure-operator/tenure/cmd/kubebuilder-tenure/internal/scaffold"
)

var flags = []flagSpec{
	{"peering", "bool", "Replace the built-in leader election with Tenure's, and bind the --peering-* flags"},
	{"namespaces", "bool", "Let the operator's --namespaces and --namespace-labels flags choose what it watches"},
	{"token-file", "bool", "Let the operator's --token-file flag supply a rotating token"},
	{"timer", "string", "Write a timer and its test for this `KIND`, or for several, separated by commas"},
}

var help = metadata{
	Description: `Add Tenure to this project: wire main.go, bind the flags, add the RBAC and write timers.

Give the flags together or in separate runs. What is already there is left alone.

Only --timer takes a value: kinds of the project, with commas between. Write Widget.apps or Widget.v1.apps where a
name is ambiguous. Patterns and paths go to the operator's own flags, which the other three add.

If main.go is not recognised, nothing is changed, and the lines to add are printed. Add them and run the command
again. If the project deploys with a chart, the RBAC rules to grant are printed.

Afterwards run: go mod tidy && make manifests
`,
	Examples: `  # Hand over quickly between replicas
  kubebuilder edit --plugins=tenure/v1-alpha --peering

  # Everything, with periodic work for each Widget
  kubebuilder edit --plugins=tenure/v1-alpha --peering --namespaces --token-file --timer=Widget`,
}

func parseArgs(args []string) (scaffold.Features, error) {
	var features scaffold.Features
	set := pflag.NewFlagSet("tenure", pflag.ContinueOnError)
	set.ParseErrorsAllowlist.UnknownFlags = true // they belong to other plugins of the same run
	set.BoolVar(&features.Peering, "peering", false, "")
	set.BoolVar(&features.Namespaces, "namespaces", false, "")
	set.BoolVar(&features.TokenFile, "token-file", false, "")
	set.Func("timer", "", func(value string) error {
		kinds := strings.Fields(strings.ReplaceAll(value, ",", " "))
		if len(kinds) == 0 || strings.HasPrefix(value, "--") {
			return errors.New("set it to a kind, as in --timer=Widget")
		}
		features.Timers = append(features.Timers, kinds...)
		return nil
	})
	if err := set.Parse(args); err != nil {
		return scaffold.Features{}, err
	}
	if i := slices.Index(args, set.Arg(0)); set.NArg() > 0 && i > 0 {
		return scaffold.Features{}, fmt.Errorf("%s takes no value here; give %q to the operator's own %[1]s flag when you run it", args[i-1], args[i])
	}
	if !features.Peering && !features.Namespaces && !features.TokenFile && len(features.Timers) == 0 {
		return features, errors.New("nothing was asked for; give one or more of --peering, --namespaces, --token-file and --timer=KIND")
	}
	return features, nil
}
