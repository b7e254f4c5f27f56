package tenuretest

import (
	"context"
	"errors"

	"k8s.io/client-go/rest"

	"github.com/tenure-operator/tenure/internal/controlplane"
)

var errJoined = errors.New("tenuretest: the cluster belongs to another process; make this spec Serial")

// startOrJoin starts a cluster, unless ctx describes one that another process has started.
func (c *Cluster) startOrJoin(ctx context.Context, opts Options) error {
	plane := controlplane.SharedFrom(ctx)
	if plane != nil && plane.Server != "" {
		return c.join(*plane, opts)
	}
	if err := c.start(ctx, opts); err != nil {
		return err
	}
	if plane != nil {
		*plane = c.describe()
	}
	return nil
}

// describe returns what another process needs to join a cluster that this one has started.
func (c *Cluster) describe() controlplane.Shared {
	return controlplane.Shared{
		Programs: c.programs,
		Server:   c.admin.Host, CA: c.admin.CAData, Certificate: c.admin.CertData, Key: c.admin.KeyData,
		CertDir: c.certDir, Etcd: c.etcdURL, TokenKey: c.issuer.key,
	}
}

// join uses a cluster that another process has started. Only this process's proxies know of the
// tokens that it revokes.
func (c *Cluster) join(plane controlplane.Shared, opts Options) error {
	c.programs, c.certDir, c.etcdURL = plane.Programs, plane.CertDir, plane.Etcd
	c.issuer = &issuer{key: plane.TokenKey}
	c.admin = &rest.Config{
		Host: plane.Server, QPS: 1000, Burst: 2000, // as envtest's
		TLSClientConfig: rest.TLSClientConfig{CAData: plane.CA, CertData: plane.Certificate, KeyData: plane.Key},
	}
	return c.connect(opts.Scheme)
}
