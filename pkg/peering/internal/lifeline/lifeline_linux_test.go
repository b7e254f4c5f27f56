package lifeline

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"

	. "github.com/onsi/gomega"
	"go.uber.org/goleak"
)

const childVariable = "TENURE_TEST_LIFELINE"

func TestMain(m *testing.M) {
	if os.Getenv(childVariable) == "" {
		goleak.VerifyTestMain(m)
	}
	folder = os.Getenv(childVariable)
	for _, instance := range os.Args[1:] {
		Hold(instance)
	}
	runtime.GC()
	runtime.GC()
	fmt.Println("holding")
	_, _ = io.Copy(io.Discard, os.Stdin)
}

type holder struct {
	*os.Process
	kill func()
}

func inNewFolder(t *testing.T) *WithT {
	t.Helper()
	folder = t.TempDir()
	return NewWithT(t)
}

func startHolder(t *testing.T, instances ...string) holder {
	t.Helper()
	g := NewWithT(t)
	child := exec.CommandContext(t.Context(), os.Args[0], instances...)
	child.Env = append(os.Environ(), childVariable+"="+folder)
	g.Expect(child.StdinPipe()).Error().To(Succeed())
	output, err := child.StdoutPipe()
	g.Expect(err).To(Succeed())
	g.Expect(child.Start()).To(Succeed())
	kill := func() {
		_ = child.Process.Kill()
		_ = child.Wait()
	}
	t.Cleanup(kill)
	g.Expect(bufio.NewReader(output).ReadString('\n')).To(Equal("holding\n"))
	return holder{child.Process, kill}
}

func fileOf(instance string) string { return filepath.Join(folder, prefix+instance) }

func TestOnlyTheInstancesOfAProcessThatHasEndedAreDead(t *testing.T) {
	g := inNewFolder(t)
	killed, suspended := startHolder(t, "one-election", "another"), startHolder(t, "suspended")
	startHolder(t, "running")
	defer Hold("own")()
	Hold("left")()
	g.Expect(suspended.Signal(syscall.SIGSTOP)).To(Succeed())
	g.Expect(Dead()).To(BeEmpty())

	killed.kill()
	g.Expect(Dead()).To(ConsistOf("one-election", "another"))
	g.Expect(Dead()).To(HaveLen(2), "the proof stays, in case its reader crashes too")
	g.Expect(fileOf("left")).NotTo(BeAnExistingFile())
}

func TestAFileThatIsNotTheHoldersProvesNothing(t *testing.T) {
	for name, replace := range map[string]func(path string, text []byte) error{
		"none":      func(string, []byte) error { return nil },
		"a copy":    func(path string, text []byte) error { return os.WriteFile(path, text, 0o600) },
		"an empty":  func(path string, _ []byte) error { return os.WriteFile(path, nil, 0o600) },
		"a pipe":    func(path string, _ []byte) error { return syscall.Mkfifo(path, 0o600) },
		"a link":    func(path string, _ []byte) error { return os.Symlink(fileOf("dead"), path) },
		"another's": func(path string, _ []byte) error { return os.Link(fileOf("dead"), path) },
	} {
		t.Run(name, func(t *testing.T) {
			g := inNewFolder(t)
			startHolder(t, "dead").kill()
			startHolder(t, "alive")
			text, err := os.ReadFile(fileOf("alive"))
			g.Expect(err).To(Succeed())
			g.Expect(os.Remove(fileOf("alive"))).To(Succeed())
			g.Expect(replace(fileOf("alive"), text)).To(Succeed())
			g.Expect(Dead()).To(ConsistOf("dead"))
		})
	}
}

func TestACrashLoopDoesNotFillTheFolder(t *testing.T) {
	g := inNewFolder(t)
	var instances []string
	for i := range 2 * keptDead {
		instances = append(instances, fmt.Sprint("crash-", i))
	}
	startHolder(t, instances...).kill()
	g.Expect(Dead()).To(HaveLen(2 * keptDead))
	g.Expect(os.ReadDir(folder)).To(HaveLen(keptDead))
}

func TestWithNoFolderNothingIsProved(t *testing.T) {
	g := inNewFolder(t)
	folder = filepath.Join(folder, "missing")
	startHolder(t, "unmarked").kill()
	g.Expect(Dead()).To(BeEmpty())
}
