package rig

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"time"

	"k8s.io/client-go/rest"

	"github.com/tenure-operator/tenure/pkg/tenuretest"
)

// PodGrace is how long the operator's Pod has between SIGTERM and SIGKILL.
const PodGrace = 10 * time.Second

// Program is an operator that takes the reference operator's flags.
type Program struct {
	Path string
	// Args are flags for each of its replicas.
	Args []string
	// Work are the log messages that [Log.Work] keeps.
	Work []WorkKind
}

// ReplicaOptions configure a [Replica].
type ReplicaOptions struct {
	// Name is the replica's peering identity and its user agent. It must be new to the rig.
	Name string
	// Args are further flags. They should select namespaces.
	Args []string
	// TokenTTL is the life of each token. The default is an hour.
	TokenTTL time.Duration
	// User is whose tokens the replica gets. The default is [Rig.User].
	User *tenuretest.User
	// Program is what to run. The default is the reference operator.
	Program *Program
}

// Replica is one process of the operator, with its own proxy and token file.
type Replica struct {
	Name  string
	Proxy *tenuretest.Proxy
	Token *TokenFile
	Log   *Log

	cmd     *exec.Cmd
	exited  chan struct{}
	exitErr error
}

// StartReplica starts an operator process that takes part in the election.
func (r *Rig) StartReplica(opts ReplicaOptions) (*Replica, error) {
	dir := filepath.Join(r.Dir, opts.Name)
	if err := os.Mkdir(dir, 0o700); err != nil {
		return nil, err
	}
	// The kubeconfig has no credential, so the token file is the only way in.
	proxy, err := r.Cluster.NewProxy(rest.AnonymousClientConfig(r.Cluster.Config()))
	if err != nil {
		return nil, err
	}
	program := cmp.Or(opts.Program, &Program{Path: r.operator, Work: []WorkKind{Run, Reconcile, Cleanup}})
	replica := &Replica{
		Name:   opts.Name,
		Proxy:  proxy,
		Token:  &TokenFile{path: filepath.Join(dir, "token"), user: cmp.Or(opts.User, r.User), ttl: cmp.Or(opts.TokenTTL, time.Hour)},
		Log:    &Log{Path: filepath.Join(dir, "log"), kinds: program.Work},
		exited: make(chan struct{}),
	}
	kubeconfig := filepath.Join(dir, "kubeconfig")
	if err := errors.Join(tenuretest.WriteKubeconfig(kubeconfig, proxy.Config()), replica.Token.renew()); err != nil {
		return nil, err
	}

	replica.cmd = exec.Command(program.Path, slices.Concat([]string{
		"--kubeconfig=" + kubeconfig, "--token-file=" + replica.Token.path,
		"--leader-elect", "--peering-namespace=" + Namespace, "--peering-identity=" + opts.Name,
		"--metrics-bind-address=0", "--health-probe-bind-address=0",
		// Development mode is the one that does not sample.
		"--zap-devel", "--zap-encoder=json", "--zap-time-encoding=rfc3339nano", "--zap-log-level=1", "--zap-stacktrace-level=panic",
	}, program.Args, opts.Args)...)
	replica.cmd.Args[0] = opts.Name
	replica.cmd.Env = []string{"GORACE=halt_on_error=1 atexit_sleep_ms=0"}
	replica.cmd.SysProcAttr = childAttributes()
	if err := replica.start(); err != nil {
		return nil, err
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	r.replicas = append(r.replicas, replica)
	return replica, nil
}

func (r *Replica) start() error {
	file, err := os.Create(r.Log.Path)
	if err != nil {
		return err
	}
	r.cmd.Stderr = io.MultiWriter(file, r.Log)
	if err := r.cmd.Start(); err != nil {
		return errors.Join(err, file.Close())
	}

	ctx, cancel := context.WithCancel(context.Background())
	var renewing sync.WaitGroup
	renewing.Go(func() { r.Token.keepFresh(ctx) })
	go func() {
		defer close(r.exited)
		r.exitErr = r.cmd.Wait()
		cancel()
		renewing.Wait()
		_ = file.Close()
		r.Proxy.Close()
	}()
	return nil
}

// PID returns the id of the process.
func (r *Replica) PID() int { return r.cmd.Process.Pid }

// Exited is closed once the process has ended.
func (r *Replica) Exited() <-chan struct{} { return r.exited }

// Running reports whether the process has yet to end.
func (r *Replica) Running() bool {
	select {
	case <-r.exited:
		return false
	default:
		return true
	}
}

// ExitError is nil for exit code 0. It waits for the process to end.
func (r *Replica) ExitError() error {
	<-r.exited
	return r.exitErr
}

// Signal sends a signal, unless the process has ended.
func (r *Replica) Signal(signal syscall.Signal) { _ = r.cmd.Process.Signal(signal) }

// Kill sends SIGKILL and waits.
func (r *Replica) Kill() {
	r.Signal(syscall.SIGKILL)
	<-r.exited
}

// ErrOverranGrace says that a replica had to be killed.
var ErrOverranGrace = fmt.Errorf("it was still running %s after SIGTERM", PodGrace)

// Terminate does what the kubelet does: SIGTERM, and SIGKILL after [PodGrace]. It returns nil for
// exit code 0 in time.
func (r *Replica) Terminate() error {
	r.Signal(syscall.SIGTERM)
	select {
	case <-r.exited:
		return r.exitErr
	case <-time.After(PodGrace):
		r.Signal(syscall.SIGQUIT) // leaves its stacks in the log
		select {
		case <-r.exited:
		case <-time.After(time.Second):
			r.Kill()
		}
		return ErrOverranGrace
	}
}
