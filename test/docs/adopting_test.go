package docs

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
)

const adoptionPage = root + "/docs/adopting.md"

// apply applies a diff whose hunks have no line numbers, and so must each match in one place.
func apply(program, diff string) string {
	GinkgoHelper()
	for hunk := range strings.SplitSeq(diff, "@@\n") {
		var before, after strings.Builder
		for line := range strings.Lines(hunk) {
			if line[0] != '+' {
				before.WriteString(line[1:])
			}
			if line[0] != '-' {
				after.WriteString(line[1:])
			}
		}
		Expect(strings.Count(program, before.String())).To(Equal(1), "places that match:\n%s", hunk)
		program = strings.Replace(program, before.String(), after.String(), 1)
	}
	return program
}

var _ = Describe("The adoption page", func() {
	It("compiles before, with each part alone, and with all in either order", func(ctx SpecContext) {
		page := read(adoptionPage)
		Expect(blocks(page, "go")).To(HaveLen(1))
		before, diffs := blocks(page, "go")[0], blocks(page, "diff")
		Expect(diffs).To(HaveLen(5))

		programs, forward, backward := []string{before}, before, before
		for i, diff := range diffs {
			programs = append(programs, apply(before, diff))
			forward, backward = apply(forward, diff), apply(backward, diffs[len(diffs)-1-i])
		}

		// The overlay puts the programs inside this module without writing to it. `list -export` compiles and does not link.
		dir, overlay := GinkgoT().TempDir(), map[string]string{}
		var packages []string
		for i, program := range append(programs, forward, backward) {
			pkg, file := fmt.Sprint("./step", i), filepath.Join(dir, fmt.Sprint(i, ".go"))
			Expect(os.WriteFile(file, []byte(program), 0o600)).To(Succeed())
			overlay[must(filepath.Abs(pkg+"/main.go"))] = file
			packages = append(packages, pkg)
		}
		overlayFile := filepath.Join(dir, "overlay.json")
		Expect(os.WriteFile(overlayFile, must(json.Marshal(map[string]map[string]string{"Replace": overlay})), 0o600)).To(Succeed())
		output, err := exec.CommandContext(ctx, "go", slices.Concat([]string{"list", "-export", "-overlay", overlayFile}, packages)...).CombinedOutput()
		Expect(err).NotTo(HaveOccurred(), "%s", output)
	})
})
