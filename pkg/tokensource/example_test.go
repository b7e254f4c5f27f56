package tokensource_test

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/pkg/tokensource"
)

// A manager that authenticates with a projected token.
func Example() {
	creds, err := tokensource.New(tokensource.File("/var/run/secrets/tokens/api"), tokensource.Options{})
	if err != nil {
		panic(err)
	}
	cfg, err := creds.Config(ctrl.GetConfigOrDie())
	if err != nil {
		panic(err)
	}
	mgr, err := ctrl.NewManager(cfg, ctrl.Options{})
	if err != nil {
		panic(err)
	}
	// Both are optional: refreshing in the background, and a readiness check.
	if err := errors.Join(mgr.Add(creds), mgr.AddReadyzCheck("token", creds.ReadinessCheck())); err != nil {
		panic(err)
	}
}

func ExampleOptions_BindFlags() {
	var opts tokensource.Options
	opts.BindFlags(flag.CommandLine)
	flag.Parse()

	cfg := ctrl.GetConfigOrDie()
	if opts.File != "" {
		creds, err := tokensource.New(nil, opts)
		if err != nil {
			panic(err)
		}
		cfg, err = creds.Config(cfg)
		if err != nil {
			panic(err)
		}
	}
	fmt.Println(cfg.Host)
}

// The operator uses its own identity only to get tokens for a narrower one.
func ExampleServiceAccount() {
	bootstrap, err := client.New(ctrl.GetConfigOrDie(), client.Options{})
	if err != nil {
		panic(err)
	}
	source := tokensource.ServiceAccount(bootstrap,
		client.ObjectKey{Namespace: "team-a", Name: "deployer"},
		authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(600))})

	creds, err := tokensource.New(source, tokensource.Options{Name: "deployer"})
	if err != nil {
		panic(err)
	}
	fmt.Println(creds.Status().State)
}

func ExampleChain() {
	login := tokensource.Func(func(context.Context) (tokensource.Token, error) {
		return tokensource.Token{Value: "from-login", Expiry: time.Now().Add(time.Hour)}, nil
	})
	creds, err := tokensource.New(tokensource.Chain(tokensource.File("/not/mounted"), login), tokensource.Options{})
	if err != nil {
		panic(err)
	}

	token, err := creds.Token()
	if err != nil {
		panic(err)
	}
	fmt.Println(token.AccessToken)
	// Output: from-login
}

// The server has revoked the first token, and the caller never notices.
func ExampleCredentials_Transport() {
	billing := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if req.Header.Get("Authorization") == "Bearer token-1" {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		_, _ = io.WriteString(w, "welcome")
	}))
	defer billing.Close()
	logins := 0
	login := tokensource.Func(func(context.Context) (tokensource.Token, error) {
		logins++
		return tokensource.Token{Value: fmt.Sprint("token-", logins)}, nil
	})

	creds, err := tokensource.New(login, tokensource.Options{Name: "billing"})
	if err != nil {
		panic(err)
	}
	transport, err := creds.Transport(billing.URL, nil)
	if err != nil {
		panic(err)
	}
	httpClient := &http.Client{Transport: transport}

	resp, err := httpClient.Get(billing.URL)
	if err != nil {
		panic(err)
	}
	defer func() { _ = resp.Body.Close() }()
	fmt.Println(resp.Status, "after", logins, "logins")
	// Output: 200 OK after 2 logins
}

// vaultRefused tells a revoked token from a denied path. Vault answers both with 403.
// Only newer versions of Vault say "invalid token", so check what yours answers.
func vaultRefused(resp *http.Response) bool {
	if resp.StatusCode != http.StatusForbidden {
		return false
	}
	body, _ := io.ReadAll(resp.Body)
	return bytes.Contains(body, []byte("invalid token"))
}

// A standby node of Vault redirects to the active one, so each node may receive the token.
func ExampleCredentials_TransportFor() {
	creds, err := tokensource.New(tokensource.File("/vault/secrets/token"), tokensource.Options{Name: "vault"})
	if err != nil {
		panic(err)
	}
	transport, err := creds.TransportFor(tokensource.API{
		Hosts:   []string{"vault:8200", "vault-0.vault-internal:8200", "vault-1.vault-internal:8200"},
		Refused: vaultRefused,
	}, nil)
	if err != nil {
		panic(err)
	}
	_ = &http.Client{Transport: transport}
}
