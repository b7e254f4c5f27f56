package tenuretest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/tenure-operator/tenure/internal/controlplane"
)

// patience bounds each wait for the control plane. It is long because suites share small machines.
const patience = 2 * time.Minute

// Options configure a [Cluster]. The zero value works.
type Options struct {
	// Scheme is for [Cluster.Client]. The default has the built-in kinds.
	Scheme *runtime.Scheme
	// CRDDirectoryPaths are folders or files of CRDs to install. A missing one is an error.
	CRDDirectoryPaths []string
	// CRDs are installed too.
	CRDs []*apiextensionsv1.CustomResourceDefinition
	// Uncached resources are watched straight from etcd, which [Proxy.ExpireWatches] needs.
	Uncached []schema.GroupResource
	// Configure may change the environment before it starts, to add webhooks or API server flags.
	Configure func(*envtest.Environment)
}

// Cluster is a running control plane that listens on loopback only. It is safe for concurrent use.
//
// Its namespace controller waits five seconds before it empties a namespace. ClusterRoles are aggregated.
// No Pod is started, and no workload's status is written.
type Cluster struct {
	programs controlplane.Programs
	uncached []schema.GroupResource
	sandbox  *sandbox
	issuer   *issuer
	env      *envtest.Environment
	// certDir holds the API server's own certificate.
	certDir, etcdURL string

	admin     *rest.Config
	client    client.WithWatch
	clientset kubernetes.Interface

	mu          sync.Mutex
	serverDown  bool
	controllers *controllers // nil unless they were seen to work
	proxies     []*Proxy
	stopped     bool
}

// TB is the part of testing.TB that [New] needs. Ginkgo's GinkgoT() has it too.
type TB interface {
	Helper()
	Cleanup(func())
	Errorf(format string, args ...any)
	Fatalf(format string, args ...any)
}

// New starts a cluster that stops when t ends, and fails t if it cannot.
func New(t TB, opts Options) *Cluster {
	t.Helper()
	cluster, err := Start(context.Background(), opts)
	if err != nil {
		t.Fatalf("%v", err)
	}
	t.Cleanup(func() {
		if err := cluster.Stop(); err != nil {
			t.Errorf("%v", err)
		}
	})
	return cluster
}

// Start starts a cluster, after installing the programs that are missing, with progress on
// standard error. ctx bounds only the start.
//
// The caller should call [Cluster.Stop]. If its process ends first, even by SIGKILL, the control
// plane ends with it.
func Start(ctx context.Context, opts Options) (*Cluster, error) {
	c := &Cluster{uncached: opts.Uncached}
	opts.Scheme = cmp.Or(opts.Scheme, clientgoscheme.Scheme)
	if err := c.startOrJoin(ctx, opts); err != nil {
		return nil, errors.Join(fmt.Errorf("tenuretest: %w", err), c.Stop())
	}
	return c, nil
}

func (c *Cluster) start(ctx context.Context, opts Options) error {
	for _, path := range opts.CRDDirectoryPaths {
		if _, err := os.Stat(path); err != nil {
			return fmt.Errorf("cannot read one of Options.CRDDirectoryPaths, which are relative to the test's package: %w", err)
		}
	}
	installer, err := controlplane.NewInstaller(os.Stderr)
	if err != nil {
		return err
	}
	c.programs, err = installer.Ensure(ctx)
	if err != nil {
		return err
	}
	c.sandbox, err = newSandbox()
	if err != nil {
		return err
	}
	c.issuer, err = newIssuer()
	if err != nil {
		return err
	}
	c.env, err = c.newEnvironment(opts)
	if err != nil {
		return err
	}
	c.admin, err = c.env.Start()
	if err != nil {
		return fmt.Errorf("%w%s%s", err, c.sandbox.lastWords(etcd), c.sandbox.lastWords(apiServer))
	}
	if err := c.sandbox.adopt(c.env.WebhookInstallOptions.LocalServingCertDir); err != nil {
		return err
	}
	c.certDir, c.etcdURL = c.env.ControlPlane.APIServer.CertDir, c.env.ControlPlane.Etcd.URL.String()
	if err := c.connect(opts.Scheme); err != nil {
		return err
	}
	return c.startControllers(ctx)
}

func (c *Cluster) connect(scheme *runtime.Scheme) (err error) {
	c.client, err = client.NewWithWatch(c.admin, client.Options{Scheme: scheme})
	if err != nil {
		return err
	}
	c.clientset, err = kubernetes.NewForConfig(c.admin)
	return err
}

// Stop closes the cluster's proxies, ends its processes and removes its files. It may be called
// more than once.
func (c *Cluster) Stop() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.stopped {
		return nil
	}
	c.stopped = true

	for _, proxy := range c.proxies {
		proxy.Close()
	}
	if c.sandbox == nil {
		return nil
	}
	var err error
	if c.env != nil {
		err = errors.Join(c.stopAPIServer(), c.kill(etcd, c.env.ControlPlane.Etcd.Stop), c.env.Stop())
	}
	if c.issuer != nil {
		c.issuer.close()
	}
	if err := errors.Join(err, c.sandbox.close()); err != nil {
		return fmt.Errorf("tenuretest: stopping the cluster: %w", err)
	}
	return nil
}

// Config returns a new config for an administrator. It has a client certificate, which the server
// prefers to any token: test tokens and RBAC with a [User].
func (c *Cluster) Config() *rest.Config { return rest.CopyConfig(c.admin) }

// Client returns an administrator's client, which reads from the server and not from a cache.
func (c *Cluster) Client() client.WithWatch { return c.client }

// Kubectl returns the path of a kubectl. Give it a file from [WriteKubeconfig].
func (c *Cluster) Kubectl() string { return c.programs.Kubectl }

// NewNamespace creates a namespace named prefix, a dash and a random suffix, and returns that name.
func (c *Cluster) NewNamespace(ctx context.Context, prefix string, labels map[string]string) (string, error) {
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: prefix + "-", Labels: labels}}
	namespace, err := c.clientset.CoreV1().Namespaces().Create(ctx, namespace, metav1.CreateOptions{})
	if err != nil {
		return "", fmt.Errorf("tenuretest: creating a namespace: %w", err)
	}
	return namespace.Name, nil
}
