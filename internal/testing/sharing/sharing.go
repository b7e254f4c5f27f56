// Package sharing lets the processes of a parallel suite use one tenuretest cluster. It reaches
// tenuretest through a context, so that it adds nothing to that package's API.
package sharing

import (
	"context"

	"github.com/tenure-operator/tenure/internal/testing/assets"
)

// ControlPlane is what a process needs to use a cluster that another has started.
type ControlPlane struct {
	Programs assets.Programs
	// Server is the API server's URL. CA, Certificate and Key are an administrator's, in PEM.
	Server               string
	CA, Certificate, Key []byte
	// CertDir holds the API server's own certificate.
	CertDir string
	Etcd    string
	// TokenKey signs users' tokens.
	TokenKey []byte
}

type key struct{}

// With returns a context for tenuretest.Start. If plane is the zero value, Start starts a cluster
// and describes it there. Otherwise Start joins the cluster that plane describes.
func With(ctx context.Context, plane *ControlPlane) context.Context {
	return context.WithValue(ctx, key{}, plane)
}

// From returns what was passed to [With], or nil.
func From(ctx context.Context) *ControlPlane {
	plane, _ := ctx.Value(key{}).(*ControlPlane)
	return plane
}
