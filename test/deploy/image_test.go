package deploy_test

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
)

// ignored understands the two forms that .dockerignore uses: a path, and a name at any depth.
func ignored(patterns []string, path string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		name, anyDepth := strings.CutPrefix(pattern, "**/")
		return pattern == path || anyDepth && must(filepath.Match(name, filepath.Base(path)))
	})
}

// copyAsDocker carries out one source of a COPY.
func copyAsDocker(source, to string) {
	GinkgoHelper()
	repository, patterns := os.DirFS(root), strings.Fields(read(".dockerignore"))
	matches := must(fs.Glob(repository, filepath.Clean(source)))
	Expect(matches).NotTo(BeEmpty(), source)
	for _, match := range matches {
		Expect(fs.WalkDir(repository, match, func(path string, entry fs.DirEntry, err error) error {
			switch skip := ignored(patterns, path); {
			case err == nil && skip && entry.IsDir():
				return fs.SkipDir
			case err != nil || skip || entry.IsDir():
				return err
			}
			target := filepath.Join(to, must(filepath.Rel(match, path)))
			if path == match {
				target = filepath.Join(to, entry.Name())
			}
			Expect(os.MkdirAll(filepath.Dir(target), 0o700)).To(Succeed())
			return os.WriteFile(target, []byte(read(path)), 0o600)
		})).To(Succeed())
	}
}

var _ = Describe("The Dockerfile", func() {
	// Compiling with other flags would build every dependency again, so this only loads the packages.
	It("copies all that its build command needs", func(ctx SpecContext) {
		dockerfile, dir := read("Dockerfile"), GinkgoT().TempDir()
		for _, line := range regexp.MustCompile(`(?m)^COPY ([^-].*) (\S+)$`).FindAllStringSubmatch(dockerfile, -1) {
			for source := range strings.FieldsSeq(line[1]) {
				copyAsDocker(source, filepath.Join(dir, line[2]))
			}
		}
		build := regexp.MustCompile(`(?m)^RUN CGO_ENABLED=0 .* go build .* (\S+)$`).FindStringSubmatch(dockerfile)
		Expect(build).NotTo(BeNil())

		list := exec.CommandContext(ctx, "go", "list", "-C", dir, "-deps", build[1])
		list.Env, list.Stderr = append(os.Environ(), "CGO_ENABLED=0", "GOOS=linux", "GOWORK=off"), GinkgoWriter
		Expect(strings.Fields(string(must(list.Output())))).To(ContainElements("github.com/tenure-operator/tenure/cmd", "time/tzdata"))
	})

	It("agrees with go.mod and with the Deployment", func() {
		goVersion := regexp.MustCompile(`(?m)^go (\d+\.\d+)`).FindStringSubmatch(read("go.mod"))[1]
		command := documents[appsv1.Deployment](read("config/manager/manager.yaml"))[0].Spec.Template.Spec.Containers[0].Command[0]
		Expect(read("Dockerfile")).To(And(
			ContainSubstring(" golang:%s ", goVersion),
			ContainSubstring("-o %s ", command),
			ContainSubstring("COPY --from=build %[1]s %[1]s\n", command),
			MatchRegexp(`\nUSER [1-9]\d*:\d+\n`), // the kubelet can check runAsNonRoot only against a number
		))
	})
})
