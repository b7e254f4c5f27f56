package tokensource

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// remoteRefresh is how often to check for a new token when each check costs a request.
const remoteRefresh = time.Minute

// ServiceAccount requests tokens for a ServiceAccount through the TokenRequest API. The zero spec asks
// for the server's audience and default lifetime. Tokens are refreshed according to the lifetime that
// the server granted, which may be shorter than the one requested.
//
// c needs credentials of its own, with permission to create serviceaccounts/token.
//
// The server refuses an ExpirationSeconds below 600. Leave Audiences empty for the API server, which answers a
// token for another audience with 401.
func ServiceAccount(c client.Client, account client.ObjectKey, spec authenticationv1.TokenRequestSpec) Source {
	switch {
	case c == nil:
		return invalidSource("the client of ServiceAccount is nil; pass one that may create serviceaccounts/token")
	case account.Namespace == "" || account.Name == "":
		return invalidSource("the account of ServiceAccount is incomplete; set its Namespace and Name")
	}
	spec = *spec.DeepCopy()
	return Func(func(ctx context.Context) (Token, error) {
		subject := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: account.Namespace, Name: account.Name}}
		request := &authenticationv1.TokenRequest{Spec: *spec.DeepCopy()}
		asked := time.Now()
		if err := c.SubResource("token").Create(ctx, subject, request); err != nil {
			return Token{}, fmt.Errorf("requesting a token for ServiceAccount %q: %w", account, err)
		}
		token := Token{Value: request.Status.Token, Expiry: request.Status.ExpirationTimestamp.Time}
		if issued, _ := jwtTimes(token.Value); !issued.IsZero() && token.Expiry.After(issued) {
			// Both times are the server's, so their difference is right even if the local clock is wrong.
			token.Expiry = asked.Add(token.Expiry.Sub(issued))
		}
		return token, nil
	})
}

// Secret reads the token from one key of a Secret: every minute, whatever its expiry, and at once
// if the server refuses it. The value is treated as [File] treats a file's contents.
//
// reader needs credentials of its own, with permission to get the Secret. Prefer one without a cache,
// which also works while no manager is running.
func Secret(reader client.Reader, secret client.ObjectKey, key string) Source {
	switch {
	case reader == nil:
		return invalidSource("the reader of Secret is nil; pass one that may get the Secret")
	case secret.Namespace == "" || secret.Name == "":
		return invalidSource("the name given to Secret is incomplete; set its Namespace and Name")
	case key == "":
		return invalidSource(`the key of Secret is empty; set it to the key that holds the token, such as "token"`)
	}
	return Func(func(ctx context.Context) (Token, error) {
		var stored corev1.Secret
		if err := reader.Get(ctx, secret, &stored); err != nil {
			return Token{}, fmt.Errorf("reading Secret %q: %w", secret, err)
		}
		data, found := stored.Data[key]
		if !found {
			return Token{}, fmt.Errorf("no key %q in Secret %q; it has %q", key, secret, slices.Sorted(maps.Keys(stored.Data)))
		}
		token, err := decode(data)
		if err != nil {
			return Token{}, fmt.Errorf("key %q of Secret %q: %w", key, secret, err)
		}
		token.RefreshAfter = remoteRefresh
		return token, nil
	})
}
