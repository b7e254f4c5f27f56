// Package docs checks that the manual's code compiles and that its links lead somewhere.
package docs

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tenure-operator/tenure/internal/testing/testkit"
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
	pages := append(must(filepath.Glob(root+"/*.md")), docs...)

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

	It("names the versions that are built", func() {
		pinned := read(root+"/go.mod") + read(root+"/hack/newest.mod") + read(root+"/hack/tools/go.mod") + read(root+"/internal/controlplane/kubernetes.go") +
			read(root+"/Makefile")
		versions := regexp.MustCompile(`v?\d+\.\d+(\.\d+)?`).FindAllString(read(root+"/docs/compatibility.md"), -1)
		Expect(versions).NotTo(BeEmpty())
		for _, version := range versions {
			Expect(strings.Contains(pinned, version)).To(BeTrue(), "nothing pins %s", version)
		}
	})
})
