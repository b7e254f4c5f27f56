// Package rig runs the reference operator as real processes on a local control plane, with the
// manifests and the RBAC of config/. The demo, the end-to-end suite and the chaos run stand on it.
package rig

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/tenure-operator/tenure/api/v1alpha1"
	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
)

// Where config/default puts the operator.
const (
	Namespace      = "tenure-system"
	ServiceAccount = "tenure-controller-manager"
)

// Options configure a [Rig].
type Options struct {
	// Operator is the path of the reference operator. If empty, it is built.
	Operator string
	// Uncached are resources, besides Rotations, whose watches a proxy can expire.
	Uncached []schema.GroupResource
	// Configure may change the control plane before it starts.
	Configure func(*envtest.Environment)
}

// Rig is a cluster with config/default applied. No Pod runs in it: [Rig.StartReplica] stands in.
type Rig struct {
	Cluster *tenuretest.Cluster
	// Client is an administrator's.
	Client client.WithWatch
	// User is the operator's ServiceAccount.
	User *tenuretest.User
	// Dir holds the replicas' logs and the kubeconfigs. Stop removes it.
	Dir string

	operator string

	mu       sync.Mutex
	replicas []*Replica
}

// Start starts the control plane and applies the manifests. It must run inside the repository.
func Start(ctx context.Context, opts Options) (*Rig, error) {
	dir, err := os.MkdirTemp("", "tenure-")
	if err != nil {
		return nil, err
	}
	r := &Rig{Dir: dir, operator: opts.Operator}
	if err := r.start(ctx, opts); err != nil {
		return nil, errors.Join(err, r.Stop())
	}
	return r, nil
}

func (r *Rig) start(ctx context.Context, opts Options) error {
	root, err := Root()
	if err != nil {
		return err
	}
	if r.operator == "" {
		r.operator = filepath.Join(r.Dir, "manager")
		if err := Build(ctx, r.operator, "./cmd"); err != nil {
			return err
		}
	}
	scheme := runtime.NewScheme()
	if err := errors.Join(clientgoscheme.AddToScheme(scheme), v1alpha1.AddToScheme(scheme)); err != nil {
		return err
	}
	r.Cluster, err = tenuretest.Start(ctx, tenuretest.Options{
		Scheme:            scheme,
		CRDDirectoryPaths: []string{filepath.Join(root, "config", "crd", "bases")},
		Uncached:          append([]schema.GroupResource{v1alpha1.SchemeGroupVersion.WithResource("rotations").GroupResource()}, opts.Uncached...),
		Configure:         opts.Configure,
	})
	if err != nil {
		return err
	}
	r.Client = r.Cluster.Client()
	r.User = r.Cluster.UserFor(types.NamespacedName{Namespace: Namespace, Name: ServiceAccount})
	if err := tenuretest.WriteKubeconfig(r.Kubeconfig(), r.Cluster.Config()); err != nil {
		return err
	}
	_, err = r.Kubectl(ctx, "apply", "--server-side", "--force-conflicts", "--validate=false", "-k", filepath.Join(root, "config", "default"))
	return err
}

// Stop kills the replicas and the control plane, and removes their files.
func (r *Rig) Stop() error {
	r.KillReplicas()
	var err error
	if r.Cluster != nil {
		err = r.Cluster.Stop()
	}
	return errors.Join(err, os.RemoveAll(r.Dir))
}

// KillReplicas kills every replica, and returns those that were started since its last call.
func (r *Rig) KillReplicas() []*Replica {
	r.mu.Lock()
	replicas := r.replicas
	r.replicas = nil
	r.mu.Unlock()
	for _, replica := range replicas {
		replica.Kill()
	}
	return replicas
}

// Kubeconfig is the path of an administrator's kubeconfig.
func (r *Rig) Kubeconfig() string { return filepath.Join(r.Dir, "kubeconfig") }

// Kubectl runs kubectl as an administrator and returns its output.
func (r *Rig) Kubectl(ctx context.Context, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, r.Cluster.Kubectl(), args...)
	cmd.Env = []string{"KUBECONFIG=" + r.Kubeconfig(), "HOME=" + r.Dir}
	return output(cmd)
}

// Root returns the folder of the repository that the process runs in.
func Root() (string, error) {
	dir, err := os.Getwd()
	for ; err == nil && dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "PROJECT")); err == nil {
			return dir, nil
		}
	}
	return "", errors.Join(errors.New("run this from inside Tenure's repository"), err)
}

// Build builds one of the repository's commands, with the race detector if this process has it.
func Build(ctx context.Context, to, pkg string) error {
	root, err := Root()
	if err != nil {
		return err
	}
	_, err = output(exec.CommandContext(ctx, "go", "build", "-C", root, testkit.RaceFlag(), "-ldflags=-w", "-o", to, pkg))
	return err
}

func output(cmd *exec.Cmd) (string, error) {
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", strings.Join(cmd.Args, " "), err, stderr.Bytes())
	}
	return string(stdout), nil
}
