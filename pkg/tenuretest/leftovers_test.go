package tenuretest_test

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"testing"
	"time"

	. "github.com/onsi/gomega"

	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
)

const childMarker = "TENURETEST_LEFTOVERS_CHILD"

func TestClusterLeavesNothingBehind(t *testing.T) {
	if os.Getenv(childMarker) != "" {
		tenuretest.New(t, tenuretest.Options{})
		fmt.Println("started")
		_, _ = io.Copy(io.Discard, os.Stdin)
		return
	}

	for _, killed := range []bool{false, true} {
		t.Run(fmt.Sprintf("killed=%t", killed), func(t *testing.T) {
			g := NewWithT(t)
			dir := t.TempDir()
			child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestClusterLeavesNothingBehind$")
			child.Env = append(os.Environ(), childMarker+"=1", "TMPDIR="+dir)
			stdin, err := child.StdinPipe()
			g.Expect(err).NotTo(HaveOccurred())
			stdout, err := child.StdoutPipe()
			g.Expect(err).NotTo(HaveOccurred())
			g.Expect(child.Start()).To(Succeed())
			g.Expect(bufio.NewReader(stdout).ReadString('\n')).To(Equal("started\n"))

			processes := func() ([]string, error) { return testkit.ProcessesMentioning(dir) }
			g.Expect(processes()).To(ContainElements(ContainSubstring("--data-dir"), ContainSubstring("--etcd-servers"), ContainSubstring("--controllers")))

			if killed {
				g.Expect(child.Process.Kill()).To(Succeed())
				g.Expect(child.Wait()).NotTo(Succeed())
				g.Eventually(processes, time.Minute, 100*time.Millisecond).Should(BeEmpty())
			} else {
				g.Expect(stdin.Close()).To(Succeed())
				g.Expect(child.Wait()).To(Succeed())
				g.Expect(processes()).To(BeEmpty())
			}
			g.Expect(os.ReadDir(dir)).To(BeEmpty())
		})
	}
}
