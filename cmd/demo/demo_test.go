package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"
	"github.com/onsi/gomega/gexec"

	"github.com/tenure-operator/tenure/internal/testing/rig"
	"github.com/tenure-operator/tenure/internal/testing/testkit"
)

var demo, operator string

func TestMain(m *testing.M) { testkit.VerifyNoLeaks(m) }

func TestDemo(t *testing.T) {
	RegisterFailHandler(Fail)
	SetDefaultEventuallyTimeout(2 * time.Minute)
	SetDefaultEventuallyPollingInterval(100 * time.Millisecond)
	RunSpecs(t, "The demo")
}

var _ = BeforeSuite(func(ctx SpecContext) {
	dir := GinkgoT().TempDir()
	demo, operator = filepath.Join(dir, "demo"), filepath.Join(dir, "manager")
	Expect(rig.Build(ctx, demo, "./cmd/demo")).To(Succeed())
	Expect(rig.Build(ctx, operator, "./cmd")).To(Succeed())
	Expect(rig.Build(ctx, filepath.Join(dir, "kubectl-tenure"), "./cmd/kubectl-tenure")).To(Succeed(), "so that --dev finds it compiled")
})

var _ = Describe("The demo", func() {
	var temp string
	start := func(args ...string) *gexec.Session {
		GinkgoHelper()
		temp = GinkgoT().TempDir()
		cmd := exec.Command(demo, args...)
		cmd.Env = append(os.Environ(), "TMPDIR="+temp, "KUBECONFIG=/nonexistent", "USE_EXISTING_CLUSTER=true")
		session, err := gexec.Start(cmd, GinkgoWriter, GinkgoWriter)
		Expect(err).NotTo(HaveOccurred())
		DeferCleanup(func() { Eventually(session.Kill()).Should(gexec.Exit()) })
		return session
	}
	AfterEach(func() {
		Expect(testkit.ProcessesMentioning(temp)).To(BeEmpty())
		Expect(os.ReadDir(temp)).To(BeEmpty())
	})

	It("cleans up on Ctrl-C", func() {
		session := start("--operator", operator)
		Eventually(session).Should(gbytes.Say("the operator rotates"))
		Expect(testkit.ProcessesMentioning(temp)).To(ContainElement(ContainSubstring("--peering-identity")))
		Eventually(session.Interrupt()).Should(gexec.Exit(exitInterrupted))
	})

	It("fails when its cases do", func() {
		session := start("--operator", "/nonexistent")
		Eventually(session).Should(gexec.Exit(1))
		Expect(session).To(gbytes.Say("0 passed, 8 failed"))
	})

	It("leaves a fleet running that shares the work", func() {
		session := start("--operator", operator, "--dev", "--replicas=3")
		Eventually(session).Should(gbytes.Say(`(?s)3 replicas share 12 shards.*tenure shards.*Ctrl-C stops`))
		Expect(testkit.ProcessesMentioning(temp)).To(ContainElements(ContainSubstring("operator-1"), ContainSubstring("operator-2"), ContainSubstring("operator-3")))
		Eventually(session.Interrupt()).Should(gexec.Exit(0))
	})

	It("leaves a cluster running that the printed lines can use", func(ctx SpecContext) {
		session := start("--operator", operator, "--dev")
		Eventually(session).Should(gbytes.Say("Ctrl-C stops"))
		var script []byte
		for _, line := range regexp.MustCompile(`(?m)^  (export|kubectl) .*\n`).FindAll(session.Out.Contents(), -1) {
			script = append(script, regexp.MustCompile(` --watch`).ReplaceAll(line, nil)...)
		}
		shell := exec.CommandContext(ctx, "/bin/sh", "-e", "-c", string(script))
		shell.Env = []string{"HOME=" + GinkgoT().TempDir(), "PATH=/usr/bin:/bin"}
		Expect(shell.CombinedOutput()).To(MatchRegexp(`(?s)example +True.*rotation/example: rotation Succeeded\nrotation/example is paused.*"team-a" deleted.*rotation.tenure.dev`))
		Eventually(session.Interrupt()).Should(gexec.Exit(0))
	})
})
