package controlplane

import "context"

// Shared is what a process needs to use a cluster that another has started.
type Shared struct {
	Programs Programs
	// Server is the API server's URL. CA, Certificate and Key are an administrator's, in PEM.
	Server               string
	CA, Certificate, Key []byte
	// CertDir holds the API server's own certificate.
	CertDir string
	Etcd    string
	// TokenKey signs users' tokens.
	TokenKey []byte
}

type sharedKey struct{}

// WithShared returns a context for tenuretest.Start. If plane is the zero value, Start starts a cluster
// and describes it there. Otherwise Start joins the cluster that plane describes. Passing it in a
// context keeps it out of tenuretest's API.
func WithShared(ctx context.Context, plane *Shared) context.Context {
	return context.WithValue(ctx, sharedKey{}, plane)
}

// SharedFrom returns what was passed to [WithShared], or nil.
func SharedFrom(ctx context.Context) *Shared {
	plane, _ := ctx.Value(sharedKey{}).(*Shared)
	return plane
}
