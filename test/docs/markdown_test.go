// Package docs checks that the manual's code compiles and that its links lead somewhere.
package docs

import (
	"flag"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/nsselector"
	"github.com/tenure-operator/tenure/pkg/peering"
	"github.com/tenure-operator/tenure/pkg/tokensource"
)

const root = "../.."

func TestMain(m *testing.M) { testkit.VerifyNoLeaks(m) }

func TestDocs(t *testing.T) {
	RegisterFailHandler(Fail)
	RunSpecs(t, "The manual")
}

func read(path string) string { return string(must(os.ReadFile(path))) }

var (
	fence   = regexp.MustCompile("(?ms)^ *```(\\w*)\n(.*?)^ *```$")
	link    = regexp.MustCompile(`\]\(([^)\s]+)\)`)
	heading = regexp.MustCompile(`(?m)^#+ (.*)$`)
	notSlug = regexp.MustCompile(`[^\w -]`)
	// namedTest is the last cell of a guarantee's row: a link from a test's name to its folder.
	namedTest = regexp.MustCompile("\\[`([^`]+)`\\]\\(([^)]+)\\) \\|$")
)

func blocks(text, language string) []string {
	var found []string
	for _, match := range fence.FindAllStringSubmatch(text, -1) {
		if match[1] == language {
			found = append(found, match[2])
		}
	}
	return found
}

func anchors(text string) []string {
	var found []string
	for _, match := range heading.FindAllStringSubmatch(fence.ReplaceAllString(text, ""), -1) {
		found = append(found, strings.ReplaceAll(notSlug.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-"))
	}
	return found
}

// flatten puts each line between newlines, with its spacing evened out.
func flatten(code string) string {
	var flat strings.Builder
	for line := range strings.Lines(code) {
		flat.WriteString("\n" + strings.Join(strings.Fields(line), " "))
	}
	return flat.String() + "\n"
}

// compiledCode is every Go file that `go vet ./...` sees.
func compiledCode() string {
	var code strings.Builder
	Expect(filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Name() == "testdata" {
			return filepath.SkipDir
		}
		if err == nil && filepath.Ext(path) == ".go" {
			code.WriteString(flatten(read(path)))
		}
		return err
	})).To(Succeed())
	return code.String()
}

var _ = Describe("The manual", func() {
	docs := must(filepath.Glob(root + "/docs/*.md"))
	design := must(filepath.Glob(root + "/docs/design/*.md"))
	pages := slices.Concat(must(filepath.Glob(root+"/*.md")), docs, design, []string{root + "/config/README.md"})

	It("takes its Go snippets from code that is compiled", func() {
		code, checked := compiledCode(), 0
		for _, page := range pages {
			for _, snippet := range blocks(read(page), "go") {
				if page == adoptionPage {
					continue // it is compiled as it stands
				}
				checked++
				Expect(strings.Contains(code, flatten(snippet))).To(BeTrue(), "no Go file has this snippet of %s:\n%s", page, snippet)
			}
		}
		Expect(checked).NotTo(BeZero())
	})

	It("links to files and headings that exist", func() {
		for _, page := range pages {
			for _, match := range link.FindAllStringSubmatch(fence.ReplaceAllString(read(page), ""), -1) {
				if strings.Contains(match[1], "://") {
					continue
				}
				file, anchor, _ := strings.Cut(match[1], "#")
				target := page
				if file != "" {
					target = filepath.Join(filepath.Dir(page), file)
				}
				Expect(target).To(BeAnExistingFile(), "in %s", page)
				if anchor != "" {
					Expect(anchors(read(target))).To(ContainElement(anchor), "%s links to %s", page, match[1])
				}
			}
		}
	})

	It("has every page in the README's table", func() {
		for _, page := range docs {
			Expect(read(root + "/README.md")).To(ContainSubstring("](docs/%s) |", filepath.Base(page)))
		}
	})

	It("has every design note in their table", func() {
		for _, page := range design {
			if name := filepath.Base(page); name != "README.md" {
				Expect(read(root + "/docs/design/README.md")).To(ContainSubstring("](%s) |", name))
			}
		}
	})

	It("is referred to by the code only where it has a page", func() {
		for _, page := range regexp.MustCompile(`\bdocs/[\w/-]+\.md`).FindAllString(compiledCode(), -1) {
			Expect(filepath.Join(root, page)).To(BeAnExistingFile())
		}
	})

	It("names a test that exists for each guarantee", func() {
		_, table, _ := strings.Cut(read(root+"/docs/guarantees.md"), "| Guarantee | Limit | Test |\n|---|---|---|\n")
		table, _, _ = strings.Cut(table, "\n\n")
		for row := range strings.SplitSeq(table, "\n") {
			match := namedTest.FindStringSubmatch(row)
			Expect(match).NotTo(BeNil(), "this row names no test: %s", row)
			name, folder := match[1], match[2]
			var tests strings.Builder
			for _, file := range must(filepath.Glob(filepath.Join(root, "docs", folder, "*_test.go"))) {
				tests.WriteString(read(file))
			}
			declaration := regexp.MustCompile(fmt.Sprintf(`func %[1]s\(|(It|Describe|DescribeTable)\("%[1]s`, regexp.QuoteMeta(name)))
			Expect(declaration.MatchString(tests.String())).To(BeTrue(), "%s has no test %q", folder, name)
		}
	})

	It("has every flag in the table of flags", func() {
		flags := flag.NewFlagSet("", flag.PanicOnError)
		new(peering.Options).BindFlags(flags)
		new(nsselector.Options).BindFlags(flags)
		new(tokensource.Options).BindFlags(flags)
		flags.VisitAll(func(f *flag.Flag) {
			Expect(strings.Contains(read(root+"/docs/operations.md"), "`--"+f.Name+"`")).To(BeTrue(), f.Name)
		})
	})

	It("names the versions that are built", func() {
		pinned := read(root+"/go.mod") + read(root+"/hack/newest.mod") + read(root+"/hack/tools/go.mod") + read(root+"/internal/controlplane/kubernetes.go") +
			read(root+"/Makefile")
		versions := regexp.MustCompile(`v?\d+\.\d+(\.\d+)?`).FindAllString(read(root+"/docs/design/compatibility.md"), -1)
		Expect(versions).NotTo(BeEmpty())
		for _, page := range append([]string{root + "/README.md"}, docs...) {
			versions = append(versions, regexp.MustCompile(`\bv0\.\d+`).FindAllString(read(page), -1)...)
		}
		for _, version := range versions {
			Expect(strings.Contains(pinned, version)).To(BeTrue(), "nothing pins %s", version)
		}
	})
})
