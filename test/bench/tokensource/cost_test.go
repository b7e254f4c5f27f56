package tokensource

import (
	"context"
	"net/http"
	"net/http/httptrace"
	"strings"
	"testing"
	"time"

	"golang.org/x/oauth2"
	"k8s.io/client-go/rest"

	"github.com/tenure-operator/tenure/pkg/tokensource"
	"github.com/tenure-operator/tenure/test/bench/report"
)

// withConfig takes next for client-go's own transport, and so pays for following the request's connections.
func withConfig(src oauth2.TokenSource, host string, next http.RoundTripper) (http.RoundTripper, error) {
	creds, err := tokensource.New(tokensource.OAuth2(src), tokensource.Options{Logger: quiet})
	if err != nil {
		return nil, err
	}
	cfg, err := creds.Config(&rest.Config{Host: host})
	if err != nil {
		return nil, err
	}
	return cfg.WrapTransport(next), nil
}

// BenchmarkRequestCost measures the layer alone: the transport beneath it answers at once.
func BenchmarkRequestCost(b *testing.B) {
	const (
		host              = "https://10.96.0.1:443"
		rounds, batchSize = 21, 100_000
	)
	// The size of a ServiceAccount's token, and the headers and trace of a request from client-go.
	source := oauth2.StaticTokenSource(&oauth2.Token{AccessToken: strings.Repeat("x", 1000), Expiry: time.Now().Add(time.Hour)})
	ctx := httptrace.WithClientTrace(context.Background(), &httptrace.ClientTrace{DNSStart: func(httptrace.DNSStartInfo) {}})
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, host+"/api/v1/namespaces/default/pods/app", nil)
	if err != nil {
		b.Fatal(err)
	}
	req.Header.Set("Accept", "application/json")
	req.Header.Set("User-Agent", "operator/v1")
	answer := &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}

	type side struct {
		send  func()
		nanos []float64
	}
	newSide := func(wrap wrapper) *side {
		layer, err := wrap(source, host, roundTripper(func(sent *http.Request) (*http.Response, error) {
			if len(sent.Header["Authorization"]) != 1 {
				b.Fatal("a request went out with no token")
			}
			httptrace.ContextClientTrace(sent.Context()) // as every real transport does
			return answer, nil
		}))
		if err != nil {
			b.Fatal(err)
		}
		return &side{send: func() {
			resp, err := layer.RoundTrip(req)
			if err != nil || resp.Body.Close() != nil {
				b.Fatal("a request failed: ", err)
			}
		}}
	}
	tenure, peer := newSide(withConfig), newSide(withClientGo)
	for range rounds {
		for _, s := range []*side{tenure, peer} {
			began := time.Now()
			for range batchSize {
				s.send()
			}
			s.nanos = append(s.nanos, float64(time.Since(began))/batchSize)
		}
	}

	table := report.New("Cost of one request with a valid token", "client-go")
	table.Ratio("time", "ns", report.Quantile(tenure.nanos, 0.5), report.Quantile(peer.nanos, 0.5), 1)
	table.Ratio("allocations", "", testing.AllocsPerRun(1000, tenure.send), testing.AllocsPerRun(1000, peer.send), 1)
	table.Print()
}
