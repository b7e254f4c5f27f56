package controlplane

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tenure-operator/tenure/internal/testing/testkit"
)

func TestMain(m *testing.M) { testkit.VerifyNoLeaks(m) }

func TestInstaller(t *testing.T) {
	RegisterFailHandler(Fail)
	RunSpecs(t, "controlplane")
}

func writeScript(dir, name, body string) string {
	GinkgoHelper()
	file := filepath.Join(dir, name)
	Expect(os.WriteFile(file, []byte("#!/bin/sh\nPATH=/usr/bin:/bin\n"+body+"\n"), 0o755)).To(Succeed())
	return file
}

var _ = Describe("An installer", func() {
	var (
		installer Installer
		onPath    string
		downloads atomic.Int32
		corrupt   atomic.Bool
	)
	BeforeEach(func() {
		downloads.Store(0)
		corrupt.Store(false)
		folder := fmt.Sprintf("/v%s/bin/%s/%s/", kubernetesVersion, runtime.GOOS, runtime.GOARCH)
		release := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			name, checksum := strings.CutSuffix(path.Base(r.URL.Path), ".sha256")
			switch {
			case !strings.HasPrefix(r.URL.Path, folder):
				http.NotFound(w, r)
			case checksum:
				_, _ = fmt.Fprintf(w, "%x\n", sha256.Sum256([]byte("released "+name)))
			case corrupt.Load():
				_, _ = fmt.Fprint(w, "something else")
			default:
				downloads.Add(1)
				_, _ = fmt.Fprint(w, "released "+name)
			}
		}))
		DeferCleanup(release.Close)

		onPath = GinkgoT().TempDir()
		GinkgoT().Setenv("PATH", onPath)
		installer = Installer{Provided: GinkgoT().TempDir(), Cache: GinkgoT().TempDir(), ReleaseURL: release.URL, Progress: GinkgoWriter}
		writeScript(installer.Provided, "etcd", "echo etcd Version: 3.6.4")
	})

	It("takes what is provided, and downloads only the rest", func(ctx SpecContext) {
		server := writeScript(installer.Provided, apiServer, "")
		writeScript(installer.Provided, kubectl, "")
		programs, err := installer.Ensure(ctx)
		Expect(err).NotTo(HaveOccurred())
		Expect(programs.APIServer).To(Equal(server))
		Expect(programs.Etcd).To(HavePrefix(installer.Provided))
		Expect(os.ReadFile(programs.ControllerManager)).To(BeEquivalentTo("released kube-controller-manager"))
		Expect(isExecutable(programs.ControllerManager)).To(BeTrue())
		Expect(downloads.Load()).To(BeEquivalentTo(1))
	})

	It("downloads each program once, however many ask", func(ctx SpecContext) {
		var callers sync.WaitGroup
		for range 4 {
			callers.Go(func() {
				defer GinkgoRecover()
				Expect(installer.Ensure(ctx)).Error().NotTo(HaveOccurred())
			})
		}
		callers.Wait()
		Expect(downloads.Load()).To(BeEquivalentTo(3))
	})

	It("writes nothing to a cache that has everything", func(ctx SpecContext) {
		Expect(os.Remove(filepath.Join(installer.Provided, "etcd"))).To(Succeed())
		etcdDir := filepath.Join(installer.Cache, "etcd-"+etcdVersion)
		Expect(os.Mkdir(etcdDir, 0o755)).To(Succeed())
		writeScript(etcdDir, "etcd", "")
		programs, err := installer.Ensure(ctx)
		Expect(err).NotTo(HaveOccurred())

		lock := filepath.Join(installer.Cache, "lock")
		Expect(os.Remove(lock)).To(Succeed())
		Expect(installer.Ensure(ctx)).To(Equal(programs))
		Expect(lock).NotTo(BeAnExistingFile())
	})

	It("keeps nothing of a download with the wrong checksum, and says what to install", func(ctx SpecContext) {
		corrupt.Store(true)
		Expect(installer.Ensure(ctx)).Error().To(MatchError(And(
			ContainSubstring("checksum"), ContainSubstring("Install micromamba"), ContainSubstring("KUBEBUILDER_ASSETS"))))
		Expect(filepath.Glob(filepath.Join(installer.Cache, "*", "*"))).To(BeEmpty())

		corrupt.Store(false)
		Expect(installer.Ensure(ctx)).Error().NotTo(HaveOccurred())
	})

	It("reports a release that lacks the program", func(ctx SpecContext) {
		installer.ReleaseURL += "/elsewhere"
		Expect(installer.Ensure(ctx)).Error().To(MatchError(ContainSubstring("404")))
	})

	DescribeTable("prefers conda-forge to the release", func(ctx SpecContext, conda string) {
		writeScript(onPath, conda, `mkdir -p "$5/bin"; cd "$5/bin"
for name in kube-apiserver kube-controller-manager kubectl; do echo "$@" >$name; chmod +x $name; done`)
		programs, err := installer.Ensure(ctx)
		Expect(err).NotTo(HaveOccurred())
		Expect(os.ReadFile(programs.Kubectl)).To(ContainSubstring("--override-channels --channel conda-forge"))
		Expect(downloads.Load()).To(BeZero())
	}, Entry(nil, "micromamba"), Entry(nil, "mamba"), Entry(nil, "conda"))

	It("falls back to the release when conda fails", func(ctx SpecContext) {
		writeScript(onPath, "conda", "exit 1")
		Expect(installer.Ensure(ctx)).Error().NotTo(HaveOccurred())
		Expect(downloads.Load()).To(BeEquivalentTo(3))
	})

	It("installs Vault from conda-forge, or says what to install", func(ctx SpecContext) {
		Expect(installer.Vault(ctx)).Error().To(MatchError(And(ContainSubstring("Install micromamba"), ContainSubstring("set VAULT"))))
		writeScript(onPath, "mamba", `mkdir -p "$5/bin"; echo "$@" >"$5/bin/vault"; chmod +x "$5/bin/vault"`)
		path, err := installer.Vault(ctx)
		Expect(err).NotTo(HaveOccurred())
		Expect(os.ReadFile(path)).To(ContainSubstring("conda-forge vault=" + vaultVersion))
	})

	It("takes promtool from PATH, or else from whichever package of Debian has it", func(ctx SpecContext) {
		Expect(installer.Promtool(ctx)).Error().To(MatchError(ContainSubstring("set PROMTOOL")))
		writeScript(onPath, "apt-get", `[ "$5" = update ] || touch "$6_1.deb"`)
		writeScript(onPath, "dpkg-deb", `name=$(basename "$2" _1.deb); mkdir -p "$3/usr/bin"; cd "$3/usr/bin"; echo $name >$name; chmod +x $name`)
		path, err := installer.Promtool(ctx)
		Expect(err).NotTo(HaveOccurred())
		Expect(os.ReadFile(path)).To(BeEquivalentTo("promtool\n"))
		Expect(os.ReadDir(filepath.Dir(path))).To(HaveLen(1))

		own := writeScript(onPath, "promtool", "")
		Expect(installer.Promtool(ctx)).To(Equal(own))
	})

	It("builds etcd when the provided one is too old", func(ctx SpecContext) {
		writeScript(installer.Provided, "etcd", "echo etcd Version: 3.4.23")
		Expect(installer.Ensure(ctx)).Error().To(MatchError(ContainSubstring("install Go")))

		writeScript(onPath, "go", `[ "$1" = build ] || exit 0; mkdir -p "$(dirname "$3")"; echo "$4" >"$3"; chmod +x "$3"`)
		programs, err := installer.Ensure(ctx)
		Expect(err).NotTo(HaveOccurred())
		Expect(os.ReadFile(programs.Etcd)).To(ContainSubstring(etcdModule))
	})

	It("builds the etcd that the tools module pins", func() {
		Expect(os.ReadFile("../../hack/tools/go.mod")).To(ContainSubstring(etcdModule + " " + etcdVersion))
	})
})
