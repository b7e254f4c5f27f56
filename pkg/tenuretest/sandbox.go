package tenuretest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
)

// program names a process of the control plane, and its files in the sandbox.
type program string

const (
	etcd              program = "etcd"
	apiServer         program = "kube-apiserver"
	controllerManager program = "kube-controller-manager"
)

// reaperScript waits for the end of its input, which comes however the test process ends.
const reaperScript = `
read -r _
for file in "$1"/*.pid; do
	[ -f "$file" ] && read -r pid <"$file" && kill -KILL "$pid"
done
[ -L "$1/adopted" ] && rm -rf "$(readlink "$1/adopted")"
rm -rf "$1" || { sleep 1; rm -rf "$1"; }
`

// sandbox is a temporary folder and the processes launched from it. Neither outlives this process:
// envtest alone leaves both behind after a test's timeout, a panic or Ctrl-C.
type sandbox struct {
	dir      string
	reaper   *exec.Cmd
	lifeline io.Closer
}

func newSandbox() (*sandbox, error) {
	dir, err := os.MkdirTemp("", "tenuretest-")
	if err != nil {
		return nil, err
	}
	reaper := exec.Command("/bin/sh", "-c", reaperScript, "tenuretest-reaper", dir)
	reaper.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // out of reach of the terminal's signals
	lifeline, err := reaper.StdinPipe()
	if err == nil {
		err = reaper.Start()
	}
	if err != nil {
		return nil, errors.Join(err, os.Remove(dir))
	}
	return &sandbox{dir: dir, reaper: reaper, lifeline: lifeline}, nil
}

func (s *sandbox) close() error {
	return errors.Join(s.lifeline.Close(), s.reaper.Wait())
}

// adopt has one folder outside the sandbox removed with it.
func (s *sandbox) adopt(dir string) error { return os.Symlink(dir, s.path("adopted")) }

func (s *sandbox) path(name string) string { return filepath.Join(s.dir, name) }

func (s *sandbox) pidFile(name program) string { return s.path(string(name) + ".pid") }

func (s *sandbox) logFile(name program) string { return s.path(string(name) + ".log") }

// launcher writes a script that records its process id and becomes the executable. envtest does not
// tell the ids of what it starts. The output goes to a log, unless the caller has a use for it.
func (s *sandbox) launcher(name program, executable string) (string, error) {
	script := fmt.Sprintf(`#!/bin/sh
if [ "$1" != --help ]; then
	echo $$ >%s || exit
	[ /dev/fd/2 -ef /dev/null ] && exec 2>%s
fi
exec %s "$@"
`, shellQuote(s.pidFile(name)), shellQuote(s.logFile(name)), shellQuote(executable))

	// A child forked while the script is open would keep it busy, and so not executable.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	path := s.path(string(name))
	return path, os.WriteFile(path, []byte(script), 0o700)
}

// kill ends a launched program and waits until it is gone.
func (s *sandbox) kill(name program) error {
	text, err := os.ReadFile(s.pidFile(name))
	if errors.Is(err, os.ErrNotExist) {
		return nil
	}
	pid, parseErr := strconv.Atoi(strings.TrimSpace(string(text)))
	if err := errors.Join(err, parseErr); err != nil {
		return err
	}
	defer s.forget(name)
	_ = syscall.Kill(pid, syscall.SIGKILL)
	return poll(context.Background(), func(context.Context) error {
		if syscall.Kill(pid, 0) == nil {
			return fmt.Errorf("%s is still running as process %d", name, pid)
		}
		return nil
	})
}

// forget keeps the reaper from killing whatever gets an ended program's id next.
func (s *sandbox) forget(name program) { _ = os.Remove(s.pidFile(name)) }

// lastWords returns the end of a program's log, to append to an error.
func (s *sandbox) lastWords(name program) string {
	log, _ := os.ReadFile(s.logFile(name))
	if len(log) == 0 {
		return ""
	}
	return fmt.Sprintf("\n%s ended its log with:\n%s", name, log[max(len(log)-1500, 0):])
}

func shellQuote(text string) string {
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
