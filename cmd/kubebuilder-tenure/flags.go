package main

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/tenure-operator/tenure/cmd/kubebuilder-tenure/internal/scaffold"
)

var flags = []flagSpec{
	{"peering", "bool", "Replace the built-in leader election with Tenure's, and bind the --peering-* flags"},
	{"namespaces", "bool", "Let the operator's --namespaces and --namespace-labels flags choose what it watches"},
	{"token-file", "bool", "Let the operator's --token-file flag supply a rotating token"},
	{"timer", "string", "Write a timer and its spec for this `KIND`, or for several, separated by commas"},
}

var help = metadata{
	Description: `Add Tenure to this project: wire main.go, bind the flags, add the RBAC and write timers.

Give the flags together or in separate runs. What is already there is left alone.
`,
	Examples: `  # Hand over between replicas without a restart
  kubebuilder edit --plugins=tenure/v1-alpha --peering

  # Everything, with periodic work for each Widget
  kubebuilder edit --plugins=tenure/v1-alpha --peering --namespaces --token-file --timer=Widget`,
}

// parseArgs skips flags that it does not know: kubebuilder has checked them, and they belong to
// other plugins of the same run. The flag package cannot do that.
func parseArgs(args []string) (scaffold.Features, error) {
	var features scaffold.Features
	switches := map[string]*bool{"--peering": &features.Peering, "--namespaces": &features.Namespaces, "--token-file": &features.TokenFile}
	for i, arg := range args {
		name, value, hasValue := strings.Cut(arg, "=")
		if !hasValue && i+1 < len(args) && !strings.HasPrefix(args[i+1], "--") {
			value, hasValue = args[i+1], true
		}
		switch on := switches[name]; {
		case name == "--timer":
			kinds := strings.Fields(strings.ReplaceAll(value, ",", " "))
			if len(kinds) == 0 {
				return features, errors.New("--timer is empty; set it to a kind, as in --timer=Widget")
			}
			features.Timers = append(features.Timers, kinds...)
		case on != nil && hasValue:
			var err error
			*on, err = strconv.ParseBool(value)
			if err != nil {
				return features, fmt.Errorf("%s takes no value here; give %q to the operator's own %[1]s flag when you run it", name, value)
			}
		case on != nil:
			*on = true
		}
	}
	if !features.Peering && !features.Namespaces && !features.TokenFile && len(features.Timers) == 0 {
		return features, errors.New("nothing was asked for; give one or more of --peering, --namespaces, --token-file and --timer=KIND")
	}
	return features, nil
}
