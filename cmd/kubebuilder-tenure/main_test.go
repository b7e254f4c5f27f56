package main

import (
	"encoding/json"
	"io"
	"strings"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/tenure-operator/tenure/cmd/kubebuilder-tenure/internal/scaffold"
)

func TestArgumentsAreReadInEveryForm(t *testing.T) {
	for args, want := range map[string]scaffold.Features{
		"--peering --namespaces --token-file":          {Peering: true, Namespaces: true, TokenFile: true},
		"--peering=true --namespaces=false":            {Peering: true},
		"--timer A --timer=B,C, --peering":             {Peering: true, Timers: []string{"A", "B", "C"}},
		"--license none --token-file --multigroup=yes": {TokenFile: true},
	} {
		NewWithT(t).Expect(parseArgs(strings.Fields(args))).To(Equal(want), args)
	}
}

func TestBadArgumentsSayWhatToDo(t *testing.T) {
	for args, want := range map[string]string{
		"":                        "give one or more of --peering",
		"--peering=false":         "give one or more of --peering",
		"--timer= --peering":      "as in --timer=Widget",
		"--timer --peering":       "as in --timer=Widget",
		"--token-file /run/token": `give "/run/token" to the operator's own --token-file flag`,
	} {
		NewWithT(t).Expect(parseArgs(strings.Fields(args))).Error().To(MatchError(ContainSubstring(want)), args)
	}
}

func TestEachCommandIsAnswered(t *testing.T) {
	refusal := func(text string) OmegaMatcher {
		return And(HaveField("Error", true), HaveField("ErrorMsgs", ConsistOf(ContainSubstring(text))), HaveField("Universe", BeEmpty()))
	}
	for req, want := range map[string]OmegaMatcher{
		`{"command": "flags", "args": ["--edit"]}`:    HaveField("Flags", ContainElement(HaveField("Name", "timer"))),
		`{"command": "metadata", "args": ["--edit"]}`: HaveField("Metadata.Examples", ContainSubstring("--plugins=tenure/v1-alpha")),
		`{"command": "init", "args": ["--peering"]}`:  refusal("has no init command"),
		`{"command": "edit", "args": ["--peering"]}`:  refusal("root of a kubebuilder project"),

		`{"command": "edit", "args": ["--peering"], "config": {"repo": "x"}}`: refusal("cmd/main.go is not recognised: there is no such file"),
	} {
		g := NewWithT(t)
		var out strings.Builder
		g.Expect(serve(strings.NewReader(req), &out, io.Discard)).To(Succeed())
		var res response
		g.Expect(json.Unmarshal([]byte(out.String()), &res)).To(Succeed())
		g.Expect(res).To(want, req)
	}
}

func TestInputThatIsNoRequestIsAnError(t *testing.T) {
	NewWithT(t).Expect(serve(strings.NewReader("hello"), io.Discard, io.Discard)).To(MatchError(ContainSubstring("reading kubebuilder's request")))
}
