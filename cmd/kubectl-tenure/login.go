package main

import (
	"context"
	"net/http"

	_ "k8s.io/client-go/plugin/pkg/client/auth" // the auth providers that kubectl has, such as OIDC
	"k8s.io/client-go/rest"
)

// logIn runs the kubeconfig's exec plugin or auth provider, if it has one. client-go caches the
// result. Left to the first request, a login in a browser would run into the request timeout, and a
// failed one would look like a server that does not answer.
func logIn(ctx context.Context, cfg *rest.Config) error {
	if cfg.ExecProvider == nil && cfg.AuthProvider == nil {
		return nil
	}
	authenticator, err := rest.HTTPWrappersForConfig(cfg, offlineTransport{})
	if err != nil {
		return advise(err, "Check the user's entry in your kubeconfig.")
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "/", nil)
	if err != nil {
		return err
	}
	result := make(chan error, 1)
	go func() { // client-go runs an exec plugin without a context
		resp, err := authenticator.RoundTrip(req)
		if err == nil {
			err = resp.Body.Close()
		}
		result <- err
	}()
	select {
	case <-ctx.Done():
		return ctx.Err()
	case err := <-result:
		if err != nil {
			return failure{err, exitDenied, "Your kubeconfig gave no credentials. Log in again, or check --context."}
		}
		return nil
	}
}

// offlineTransport answers every request itself, and sends nothing.
type offlineTransport struct{}

func (offlineTransport) RoundTrip(*http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
}
