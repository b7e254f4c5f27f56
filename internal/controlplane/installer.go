package controlplane

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/tenure-operator/tenure/internal/backoff"
)

// Programs are the paths of a control plane's executables.
type Programs struct {
	Etcd, APIServer, ControllerManager, Kubectl string
}

// Installer knows where to look for programs and where to put those that are missing.
type Installer struct {
	// Provided is a folder of the user's programs. It is optional and never written to.
	Provided string
	// Cache is where missing programs are installed.
	Cache string
	// ToolsModule is the folder of a Go module that pins etcd. If empty, a scratch module is made.
	ToolsModule string
	// ReleaseURL is the root of the official Kubernetes releases.
	ReleaseURL string
	// Progress gets a line for each slow step.
	Progress io.Writer
}

// NewInstaller looks in KUBEBUILDER_ASSETS and installs into the user's cache folder.
func NewInstaller(progress io.Writer) (Installer, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return Installer{}, fmt.Errorf("no folder to keep the control plane in; set XDG_CACHE_HOME: %w", err)
	}
	return Installer{
		Provided:   os.Getenv("KUBEBUILDER_ASSETS"),
		Cache:      filepath.Join(cache, "tenure"),
		ReleaseURL: "https://dl.k8s.io/release",
		Progress:   progress,
	}, nil
}

// Ensure returns all four programs. Any number of processes may call it at once.
func (i Installer) Ensure(ctx context.Context) (Programs, error) {
	var programs Programs
	for _, program := range []struct {
		name string
		path *string
	}{
		{apiServer, &programs.APIServer},
		{controllerManager, &programs.ControllerManager},
		{kubectl, &programs.Kubectl},
	} {
		path, err := i.kubernetes(ctx, program.name)
		if err != nil {
			return Programs{}, err
		}
		*program.path = path
	}
	var err error
	programs.Etcd, err = i.etcd(ctx)
	if err != nil {
		return Programs{}, err
	}
	return programs, nil
}

func (i Installer) provided(name string) (string, bool) {
	if i.Provided == "" {
		return "", false
	}
	path, err := filepath.Abs(filepath.Join(i.Provided, name))
	return path, err == nil && isExecutable(path)
}

// once returns path, after calling install if neither this process nor another has put it there.
func (i Installer) once(ctx context.Context, path string, install func() error) (string, error) {
	if isExecutable(path) { // without the lock, which a read-only cache would refuse
		return path, nil
	}
	unlock, err := i.lock(ctx)
	if err != nil {
		return "", err
	}
	defer unlock()
	if isExecutable(path) {
		return path, nil
	}
	if err := install(); err != nil {
		return "", err
	}
	return path, nil
}

// lock keeps other processes from installing until unlock is called or this one dies.
func (i Installer) lock(ctx context.Context) (unlock func(), err error) {
	if err := os.MkdirAll(i.Cache, 0o755); err != nil {
		return nil, fmt.Errorf("no folder to keep the control plane in; set XDG_CACHE_HOME: %w", err)
	}
	file, err := os.Create(filepath.Join(i.Cache, "lock"))
	if err != nil {
		return nil, err
	}
	unlock = func() { _ = file.Close() }
	for {
		err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
		if err == nil {
			return unlock, nil
		}
		if !errors.Is(err, syscall.EWOULDBLOCK) || !backoff.Sleep(ctx, 200*time.Millisecond) {
			unlock()
			return nil, fmt.Errorf("waiting for another installation in %s: %w", i.Cache, errors.Join(err, ctx.Err()))
		}
	}
}

func (i Installer) say(format string, args ...any) {
	_, _ = fmt.Fprintf(i.Progress, format+"\n", args...)
}

func isExecutable(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0
}

// run runs a command in dir, and puts its output into the error if it fails.
func run(ctx context.Context, dir, name string, args ...string) error {
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Dir = dir
	cmd.Env = append(os.Environ(), "GOWORK=off")
	cmd.WaitDelay = time.Second
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s %s: %w\n%s", filepath.Base(name), strings.Join(args, " "), err, strings.TrimSpace(string(output)))
	}
	return nil
}
