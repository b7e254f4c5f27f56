package tokensource

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-logr/logr/funcr"
	"golang.org/x/oauth2"
	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/transport"

	"github.com/tenure-operator/tenure/pkg/tokensource"
	"github.com/tenure-operator/tenure/test/bench/report"
)

const (
	callers   = 64
	rotations = 100
	fetchTime = 200 * time.Millisecond
	// tokenLife is short to keep the run short, and long enough that its last fifth outlasts a fetch.
	tokenLife = 1500 * time.Millisecond
	// Every third token is revoked at this age, long before a refresh is due.
	revokedAt = 300 * time.Millisecond
	thinkTime = 20 * time.Millisecond
	// refreshAt is the share of its life by which both sides replace a token. It is Tenure's default.
	refreshAt = 0.8
)

var quiet = funcr.New(func(_, _ string) {}, funcr.Options{})

// wrapper adds tokens from src to the requests for host.
type wrapper func(src oauth2.TokenSource, host string, next http.RoundTripper) (http.RoundTripper, error)

func withTenure(src oauth2.TokenSource, host string, next http.RoundTripper) (http.RoundTripper, error) {
	creds, err := tokensource.New(tokensource.OAuth2(src), tokensource.Options{RefreshAt: refreshAt, Logger: quiet})
	if err != nil {
		return nil, err
	}
	return creds.Transport(host, next)
}

func withClientGo(src oauth2.TokenSource, _ string, next http.RoundTripper) (http.RoundTripper, error) {
	return transport.ResettableTokenSourceWrapTransport(transport.NewCachedTokenSource(earlyExpiry{src}))(next), nil
}

// earlyExpiry gives client-go the same margin as Tenure. Its cache has no option for that, so its
// users bring the expiry forward.
type earlyExpiry struct{ source oauth2.TokenSource }

func (e earlyExpiry) Token() (*oauth2.Token, error) {
	token, err := e.source.Token()
	if err != nil {
		return nil, err
	}
	early := *token
	early.Expiry = time.Now().Add(time.Duration(refreshAt * float64(time.Until(token.Expiry))))
	return &early, nil
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// issuer is a slow source of numbered tokens, and the server that judges them.
type issuer struct {
	fetches atomic.Int64

	mu   sync.Mutex
	ends []time.Time // by token: its expiry or its revocation
	used map[int]bool
}

func getsRevoked(number int) bool { return number%3 == 2 }

// revokedHeader is in a 401 for a revoked token.
const revokedHeader = "Revoked"

func (i *issuer) Token() (*oauth2.Token, error) {
	i.fetches.Add(1)
	time.Sleep(fetchTime)
	i.mu.Lock()
	defer i.mu.Unlock()
	number, now := len(i.ends), time.Now()
	end := now.Add(tokenLife)
	if getsRevoked(number) {
		end = now.Add(revokedAt)
	}
	i.ends = append(i.ends, end)
	return &oauth2.Token{AccessToken: strconv.Itoa(number), Expiry: now.Add(tokenLife)}, nil
}

func (i *issuer) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	number, err := strconv.Atoi(strings.TrimPrefix(req.Header.Get("Authorization"), "Bearer "))
	i.mu.Lock()
	defer i.mu.Unlock()
	if err != nil || !time.Now().Before(i.ends[number]) {
		w.Header().Set(revokedHeader, strconv.FormatBool(getsRevoked(number)))
		w.WriteHeader(http.StatusUnauthorized)
		return
	}
	i.used[number] = true
}

// newest returns how many tokens there have been, and whether the last is good now.
func (i *issuer) newest() (issued int, valid bool) {
	i.mu.Lock()
	defer i.mu.Unlock()
	return len(i.ends), len(i.ends) > 0 && time.Now().Before(i.ends[len(i.ends)-1])
}

func (i *issuer) rotated() int {
	i.mu.Lock()
	defer i.mu.Unlock()
	return len(i.used) - 1
}

type tally struct {
	requests float64
	// failedRevoked counts requests that failed with a revoked token, and failedOtherwise all other failures.
	failedRevoked, failedOtherwise float64
	// waited counts requests held up by a fetch, and waitedNeedlessly those of them that began while
	// the newest token was valid.
	waited, waitedNeedlessly float64
	fetchesPerRotation       float64
}

type leftKey struct{}

func rotate(wrap wrapper) (tally, error) {
	source := &issuer{used: map[int]bool{}}
	server := httptest.NewServer(source)
	defer server.Close()
	network := &http.Transport{MaxIdleConnsPerHost: callers}
	defer network.CloseIdleConnections()
	authenticated, err := wrap(source, server.URL, roundTripper(func(req *http.Request) (*http.Response, error) {
		req.Context().Value(leftKey{}).(func())()
		return network.RoundTrip(req)
	}))
	if err != nil {
		return tally{}, err
	}

	var (
		mu      sync.Mutex
		total   tally
		running sync.WaitGroup
	)
	limit := time.Now().Add(2 * rotations * tokenLife)
	for range callers {
		running.Go(func() {
			for ; source.rotated() < rotations && time.Now().Before(limit); time.Sleep(thinkTime) {
				issuedBefore, valid := source.newest()
				began, waited := time.Now(), false
				// A request waited if it first left only after the next token came, and not at once.
				left := sync.OnceFunc(func() {
					issued, _ := source.newest()
					waited = issued > issuedBefore && time.Since(began) > fetchTime/10
				})
				ok, revoked := post(context.WithValue(context.Background(), leftKey{}, left), authenticated, server.URL)

				mu.Lock()
				total.requests++
				total.failedRevoked += count(revoked)
				total.failedOtherwise += count(!ok && !revoked)
				total.waited += count(waited)
				total.waitedNeedlessly += count(waited && valid)
				mu.Unlock()
			}
		})
	}
	running.Wait()
	total.fetchesPerRotation = float64(source.fetches.Load()-1) / float64(source.rotated())
	return total, nil
}

func post(ctx context.Context, through http.RoundTripper, url string) (ok, revoked bool) {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, url, strings.NewReader("{}"))
	if err != nil {
		return false, false
	}
	resp, err := through.RoundTrip(req)
	if err != nil || resp.Body.Close() != nil {
		return false, false
	}
	return resp.StatusCode == http.StatusOK, resp.Header.Get(revokedHeader) == "true"
}

func count(happened bool) float64 {
	if happened {
		return 1
	}
	return 0
}

// BenchmarkRotation runs both sides at once, each with its own issuer. Both mostly sleep.
func BenchmarkRotation(b *testing.B) {
	var tenure, peer tally
	var sides errgroup.Group
	sides.Go(func() (err error) { tenure, err = rotate(withTenure); return err })
	sides.Go(func() (err error) { peer, err = rotate(withClientGo); return err })
	if err := sides.Wait(); err != nil {
		b.Fatal(err)
	}

	table := report.New("64 callers through 100 token rotations, a third of them revocations; a fetch takes 200 ms; both refresh by 80% of a token's life", "client-go")
	table.Info("requests", "", tenure.requests, peer.requests)
	table.Limit("requests that failed on a revoked token", "", tenure.failedRevoked, peer.failedRevoked, 0)
	table.Limit("requests that failed on expiry, or otherwise", "", tenure.failedOtherwise, peer.failedOtherwise, 0)
	table.Limit("fetches per rotation", "", tenure.fetchesPerRotation, peer.fetchesPerRotation, 1)
	table.Limit("requests that waited with a valid token at hand", "", tenure.waitedNeedlessly, peer.waitedNeedlessly, 0)
	table.Info("requests that waited for a fetch before leaving", "", tenure.waited, peer.waited)
	table.Print()
}
