package kubebuilder_test

import (
	"context"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tenure-operator/tenure/internal/controlplane"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
)

const library = "github.com/tenure-operator/tenure"

// quickLink leaves out debug data. Unlike a compiler flag, it keeps the build cache's packages.
const quickLink = "-ldflags=-s -w"

var (
	checkout, tools string
	environment     []string
	cluster         *tenuretest.Cluster
)

func TestKubebuilder(t *testing.T) {
	RegisterFailHandler(Fail)
	SetDefaultEventuallyTimeout(time.Minute)
	SetDefaultEventuallyPollingInterval(100 * time.Millisecond)
	RunSpecs(t, "kubebuilder plugin")
}

var _ = BeforeSuite(func(ctx context.Context) {
	var err error
	checkout, err = filepath.Abs(filepath.Join("..", ".."))
	Expect(err).NotTo(HaveOccurred())
	// go test reuses a result unless something changes that this process, and not a child, has read.
	for _, source := range []string{"Makefile", "hack/tools", "cmd/kubebuilder-tenure", "internal", "pkg"} {
		Expect(filepath.WalkDir(filepath.Join(checkout, source), func(_ string, _ fs.DirEntry, err error) error { return err })).To(Succeed())
	}

	installer, err := controlplane.NewInstaller(GinkgoWriter)
	Expect(err).NotTo(HaveOccurred())
	installer.ToolsModule = filepath.Join(checkout, "hack", "tools")
	programs, err := installer.Ensure(ctx)
	Expect(err).NotTo(HaveOccurred())

	tools = GinkgoT().TempDir()
	environment = append(os.Environ(),
		"EXTERNAL_PLUGINS_PATH="+pluginsDir(),
		"TEST_ASSET_ETCD="+programs.Etcd,
		"TEST_ASSET_KUBE_APISERVER="+programs.APIServer,
		"TEST_ASSET_KUBECTL="+programs.Kubectl,
		"KUBECONFIG="+filepath.Join(tools, "admin.kubeconfig"),
		"USE_EXISTING_CLUSTER=false",
		"GOWORK=off",
	)
	run(ctx, checkout, "make", "install-plugin")
	run(ctx, installer.ToolsModule, "go", "build", quickLink, "-o", filepath.Join(tools, "kubebuilder"), "sigs.k8s.io/kubebuilder/v4")
	run(ctx, installer.ToolsModule, "go", "build", quickLink, "-o", tools, "sigs.k8s.io/controller-tools/cmd/controller-gen")

	cluster = tenuretest.New(GinkgoT(), tenuretest.Options{})
	Expect(tenuretest.WriteKubeconfig(filepath.Join(tools, "admin.kubeconfig"), cluster.Config())).To(Succeed())
})

func pluginsDir() string { return filepath.Join(tools, "my plugins") }

func try(ctx context.Context, dir, program string, args ...string) (string, error) {
	command := exec.CommandContext(ctx, program, args...)
	command.Dir, command.Env, command.WaitDelay = dir, environment, time.Second
	output, err := command.CombinedOutput()
	if state := command.ProcessState; state != nil {
		GinkgoWriter.Printf("%6.1fs of CPU: %s %s\n", (state.UserTime() + state.SystemTime()).Seconds(), filepath.Base(program), strings.Join(args, " "))
	}
	return string(output), err
}

func run(ctx context.Context, dir, program string, args ...string) string {
	GinkgoHelper()
	output, err := try(ctx, dir, program, args...)
	Expect(err).NotTo(HaveOccurred(), "%s %q:\n%s", program, args, output)
	return output
}
