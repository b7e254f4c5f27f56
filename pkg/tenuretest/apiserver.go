package tenuretest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
)

var errStopped = errors.New("tenuretest: the cluster has been stopped")

func (c *Cluster) newEnvironment(opts Options) (*envtest.Environment, error) {
	etcdLauncher, err := c.sandbox.launcher(etcd, c.programs.Etcd)
	if err != nil {
		return nil, err
	}
	serverLauncher, err := c.sandbox.launcher(apiServer, c.programs.APIServer)
	if err != nil {
		return nil, err
	}
	webhookConfig := c.sandbox.path("issuer.kubeconfig")
	if err := WriteKubeconfig(webhookConfig, &rest.Config{Host: c.issuer.url}); err != nil {
		return nil, err
	}
	// With folders of its own, envtest would wipe them, and the certificates, at a restart.
	certDir, dataDir := c.sandbox.path("certs"), c.sandbox.path("data")
	if err := errors.Join(os.Mkdir(certDir, 0o700), os.Mkdir(dataDir, 0o700)); err != nil {
		return nil, err
	}

	server := &envtest.APIServer{Path: serverLauncher, CertDir: certDir}
	flags := server.Configure().
		Set("advertise-address", "127.0.0.1"). // the default needs a default route
		Set("endpoint-reconciler-type", "none").
		Set("authentication-token-webhook-config-file", webhookConfig).
		Set("authentication-token-webhook-version", "v1").
		Set("authentication-token-webhook-cache-ttl", "0s")
	if len(opts.Uncached) > 0 {
		sizes := make([]string, len(opts.Uncached))
		for i, resource := range opts.Uncached {
			sizes[i] = resource.String() + "#0"
		}
		flags.Set("watch-cache-sizes", strings.Join(sizes, ","))
	}

	env := &envtest.Environment{
		ControlPlane: envtest.ControlPlane{
			APIServer:   server,
			Etcd:        &envtest.Etcd{Path: etcdLauncher, DataDir: dataDir},
			KubectlPath: c.programs.Kubectl,
		},
		Scheme:                   opts.Scheme,
		CRDs:                     opts.CRDs,
		CRDDirectoryPaths:        opts.CRDDirectoryPaths,
		CRDInstallOptions:        envtest.CRDInstallOptions{MaxTime: patience},
		ErrorIfCRDPathMissing:    true,
		ControlPlaneStartTimeout: patience,
	}
	if opts.Configure != nil {
		opts.Configure(env)
	}
	env.UseExistingCluster = new(false)
	env.CRDInstallOptions.CleanUpAfterUse = false // it would ask a server that has been killed
	return env, nil
}

// StopAPIServer kills the API server, as a crash would. Stored objects stay.
func (c *Cluster) StopAPIServer() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.stopped {
		return errStopped
	}
	if c.env == nil {
		return errJoined
	}
	if err := c.stopAPIServer(); err != nil {
		return fmt.Errorf("tenuretest: stopping the API server: %w", err)
	}
	return nil
}

// StartAPIServer starts a stopped API server on its old address, with its old certificates, and
// returns when it is ready. After an error it may be called again.
func (c *Cluster) StartAPIServer() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.stopped {
		return errStopped
	}
	if c.env == nil {
		return errJoined
	}
	if c.controllers != nil {
		return nil
	}
	if c.serverDown {
		if err := c.env.ControlPlane.APIServer.Start(); err != nil {
			// One that timed out may still be running, and the next would take over its pid file.
			return errors.Join(fmt.Errorf("tenuretest: starting the API server: %w%s", err, c.sandbox.lastWords(apiServer)), c.stopAPIServer())
		}
		c.serverDown = false
	}
	if err := c.startControllers(context.Background()); err != nil {
		return fmt.Errorf("tenuretest: %w", err)
	}
	return nil
}

// RestartAPIServer is [Cluster.StopAPIServer] and then [Cluster.StartAPIServer].
func (c *Cluster) RestartAPIServer() error {
	if err := c.StopAPIServer(); err != nil {
		return err
	}
	return c.StartAPIServer()
}

// stopAPIServer ends the controllers too, which would otherwise back off for up to half a minute.
func (c *Cluster) stopAPIServer() error {
	if c.controllers != nil {
		c.controllers.stop()
		c.controllers = nil
	}
	c.serverDown = true
	return c.kill(apiServer, c.env.ControlPlane.APIServer.Stop)
}

// kill ends a program that envtest started, and then lets envtest tidy up with stop. A graceful
// stop would wait a minute for open watches.
func (c *Cluster) kill(name program, stop func() error) error {
	if err := c.sandbox.kill(name); err != nil {
		return err
	}
	// envtest fails to signal a process that it has reaped and not yet marked as such.
	return poll(context.Background(), func(context.Context) error { return stop() })
}

// poll calls check until it succeeds. If patience or ctx ends first, it returns the last failure.
func poll(ctx context.Context, check func(context.Context) error) error {
	var last error
	err := wait.PollUntilContextTimeout(ctx, 20*time.Millisecond, patience, true, func(ctx context.Context) (bool, error) {
		last = check(ctx)
		return last == nil, nil
	})
	if err != nil {
		return errors.Join(last, err)
	}
	return nil
}
