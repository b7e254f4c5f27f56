package scaffold

import (
	"encoding/json"
	"fmt"
	"maps"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"
)

// readFiles has one file of each kind that the plugin reads, besides those of newFixture.
var readFiles = map[string]string{
	"cmd/more.go":                    "package main\n",
	rbacDir + "service_account.yaml": "metadata:\n  name: robot\n",
	"hack/boilerplate.go.txt":        "// Copyright.\n",
	suitePath:                        "package controller\n\nimport \"k8s.io/client-go/rest\"\n\nvar cfg *rest.Config\n\nfunc init() { cfg = start(); RunSpecs() }\n",

	"internal/controller/widget_controller.go":       "package controller\n",
	"config/crd/bases/apps.example.com_widgets.yaml": fmt.Sprintf(widgetCRD, "widgetz"),
}

func newFullFixture(t *testing.T) *fixture {
	f := newFixture(t)
	maps.Copy(f.files, readFiles)
	return f
}

// saveAs encodes a file, and passes it through JSON as kubebuilder does.
func (f *fixture) saveAs(name string, to encoding.Encoding) {
	f.THelper()
	saved, err := to.NewEncoder().String(f.files[name])
	f.Expect(err).NotTo(HaveOccurred())
	sent, err := json.Marshal(saved)
	f.Expect(err).NotTo(HaveOccurred())
	f.Expect(json.Unmarshal(sent, &saved)).To(Succeed())
	f.files[name] = saved
}

func TestAUTF16FileThatThePluginReadsMustBeSavedAsUTF8(t *testing.T) {
	for name := range newFullFixture(t).files {
		for _, utf16 := range []encoding.Encoding{
			unicode.UTF16(unicode.LittleEndian, unicode.UseBOM), unicode.UTF16(unicode.BigEndian, unicode.UseBOM),
			unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM),
		} {
			f := newFullFixture(t)
			f.saveAs(name, utf16)
			f.Expect(f.try(everything)).Error().To(MatchError(name + " is not UTF-8, and looks like UTF-16; save it as UTF-8"))
		}
	}
}

func TestTheEncodingOfOtherFilesDoesNotMatter(t *testing.T) {
	f := newFullFixture(t)
	for _, name := range []string{"README.md", "test/testdata/wide.go"} {
		f.files[name] = "package wide\n"
		f.saveAs(name, unicode.UTF16(unicode.LittleEndian, unicode.UseBOM))
	}
	f.apply(everything)
	f.files[mainPath] = "package main\n"
	f.Expect(f.try(everything)).Error().To(MatchError(ContainSubstring("0 calls of ctrl.NewManager")))
}

func TestDamagedTextIsNotCopiedIntoNewFiles(t *testing.T) {
	f := newFullFixture(t)
	f.files["hack/boilerplate.go.txt"] = "// Copyright © Müller.\n"
	f.saveAs("hack/boilerplate.go.txt", charmap.Windows1252)
	f.Expect(f.try(everything)).Error().To(MatchError("hack/boilerplate.go.txt has characters that are not UTF-8; save it as UTF-8"))
}

func TestEveryFileIsReadAlikeWithWindowsLineEnds(t *testing.T) {
	windows := func(text string) string { return byteOrderMark + strings.ReplaceAll(text, "\n", "\r\n") }
	want := newFullFixture(t).apply(everything).Files
	for name := range newFullFixture(t).files {
		f := newFullFixture(t)
		f.files[name] = windows(f.files[name])
		got := f.apply(everything).Files
		if text, changed := got[name]; changed {
			f.Expect(text).To(Equal(windows(want[name])))
			got[name] = want[name]
		}
		f.Expect(got).To(Equal(want), name)
	}
}

func TestTheServiceAccountIsReadAsYAML(t *testing.T) {
	for _, text := range []string{
		`{"kind": "ServiceAccount", "metadata": {"name": "robot"}}`,
		"metadata: {name: robot}\n",
		"metadata:\n  labels:\n    name: other\n  name: robot\n",
		"# first\n---\nkind: Secret\nmetadata:\n  name: token\n---\nkind: ServiceAccount\nmetadata:\n  name: robot\n",
	} {
		f := newFixture(t)
		f.files[rbacDir+"service_account.yaml"] = text
		f.Expect(f.apply(Features{Peering: true}).Files[rbacDir+peeringRole.file]).To(ContainSubstring("kind: ServiceAccount\n  name: robot\n"), text)
	}
	f := newFixture(t)
	f.files[rbacDir+"service_account.yaml"] = "metadata:\n\tname: robot\n"
	f.Expect(f.try(Features{Peering: true})).Error().To(MatchError(ContainSubstring("service_account.yaml is not valid YAML")))
}
