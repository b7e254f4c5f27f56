package tokensource_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr/funcr"
	"github.com/golang-jwt/jwt/v5"
	. "github.com/onsi/gomega"

	"github.com/tenure-operator/tenure/pkg/tokensource"
)

const api = "https://api.example.com"

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

func static(value string) tokensource.Func {
	return func(context.Context) (tokensource.Token, error) { return tokensource.Token{Value: value}, nil }
}

func failing(err error) tokensource.Func {
	return func(context.Context) (tokensource.Token, error) { return tokensource.Token{}, err }
}

func hang(ctx context.Context) (tokensource.Token, error) {
	<-ctx.Done()
	return tokensource.Token{}, ctx.Err()
}

// minting returns token-1, token-2 and so on. Each takes delay and lasts for life, if that is not zero.
func minting(life, delay time.Duration) tokensource.Func {
	var serial atomic.Int32
	return func(context.Context) (tokensource.Token, error) {
		time.Sleep(delay)
		token := tokensource.Token{Value: fmt.Sprint("token-", serial.Add(1))}
		if life != 0 {
			token.Expiry = time.Now().Add(life)
		}
		return token, nil
	}
}

func signed(issued, expiry time.Time) string {
	claims := jwt.RegisteredClaims{IssuedAt: jwt.NewNumericDate(issued), ExpiresAt: jwt.NewNumericDate(expiry)}
	value, err := jwt.NewWithClaims(jwt.SigningMethodHS256, claims).SignedString([]byte("key"))
	if err != nil {
		panic(err)
	}
	return value
}

// rig is Credentials between a source that can be swapped and a server in memory.
type rig struct {
	*tokensource.Credentials
	client *http.Client

	mu      sync.Mutex
	source  tokensource.Source
	refuses func(token, path string) bool
	calls   int
	sent    []string
	log     strings.Builder
}

// simulate runs test on a fake clock.
func simulate(t *testing.T, test func(g *WithT)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		defer time.Sleep(time.Hour) // lets a fetch under way end
		test(NewWithT(t))
	})
}

func newRig(g *WithT, src tokensource.Source, opts tokensource.Options) *rig {
	r := &rig{source: src, refuses: func(string, string) bool { return false }}
	opts.Logger = funcr.New(func(_, line string) { r.with(func() { r.log.WriteString(line + "\n") }) }, funcr.Options{Verbosity: 10})
	var err error
	r.Credentials, err = tokensource.New(tokensource.Func(func(ctx context.Context) (tokensource.Token, error) {
		var src tokensource.Source
		r.with(func() { r.calls++; src = r.source })
		return src.Token(ctx)
	}), opts)
	g.Expect(err).NotTo(HaveOccurred())
	transport, err := r.Transport(api, roundTripper(r.serve))
	g.Expect(err).NotTo(HaveOccurred())
	r.client = &http.Client{Transport: transport}
	return r
}

func (r *rig) with(change func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change()
}

func (r *rig) swap(src tokensource.Source) { r.with(func() { r.source = src }) }

func (r *rig) refuse(value string) {
	r.with(func() { r.refuses = func(token, _ string) bool { return token == value } })
}

func (r *rig) fetches() (n int) {
	synctest.Wait()
	r.with(func() { n = r.calls })
	return n
}

func (r *rig) logged() (text string) {
	synctest.Wait()
	r.with(func() { text = r.log.String() })
	return text
}

func (r *rig) serve(req *http.Request) (*http.Response, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	token := strings.TrimPrefix(req.Header.Get("Authorization"), "Bearer ")
	r.sent = append(r.sent, token)
	resp := &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Token": {token}}, Body: http.NoBody}
	if r.refuses(token, req.URL.Path) {
		resp.StatusCode = http.StatusUnauthorized
	}
	return resp, nil
}

// getAt returns the token that the server accepted.
func (r *rig) getAt(ctx context.Context, path string) (string, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, api+path, nil)
	if err != nil {
		return "", err
	}
	resp, err := r.client.Do(req)
	if err != nil {
		return "", err
	}
	if resp.StatusCode != http.StatusOK {
		return "", fmt.Errorf("status %d", resp.StatusCode)
	}
	return resp.Header.Get("Token"), resp.Body.Close()
}

func (r *rig) get() (string, error) { return r.getAt(context.Background(), "/") }

// hammer sends a request every 10 ms for d, and returns how many failed.
func (r *rig) hammer(d time.Duration) (failed int) {
	for end := time.Now().Add(d); time.Now().Before(end); time.Sleep(10 * time.Millisecond) {
		if _, err := r.get(); err != nil {
			failed++
		}
	}
	return failed
}
