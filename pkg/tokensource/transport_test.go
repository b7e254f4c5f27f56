package tokensource_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	. "github.com/onsi/gomega"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/transport/websocket"
	"k8s.io/client-go/util/flowcontrol"

	"github.com/tenure-operator/tenure/pkg/tokensource"
)

func credentials(g *WithT, src tokensource.Source) *tokensource.Credentials {
	creds, err := tokensource.New(src, tokensource.Options{})
	g.Expect(err).NotTo(HaveOccurred())
	return creds
}

// echo is a server in memory that answers with the Authorization header.
var echo = roundTripper(func(req *http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader(req.Header.Get("Authorization")))}, nil
})

func fetchText(ctx context.Context, transport http.RoundTripper, url string) (string, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return "", err
	}
	resp, err := (&http.Client{Transport: transport}).Do(req)
	if err != nil {
		return "", err
	}
	defer func() { _ = resp.Body.Close() }()
	text, err := io.ReadAll(resp.Body)
	return string(text), err
}

func TestTheTokenGoesOnlyToItsSchemeHostAndPort(t *testing.T) {
	g := NewWithT(t)
	transport, err := credentials(g, static("secret")).Transport("api.example.com", echo)
	g.Expect(err).NotTo(HaveOccurred())
	for _, url := range []string{api, "https://API.example.com:443/path"} {
		g.Expect(fetchText(t.Context(), transport, url)).To(Equal("Bearer secret"), url)
	}
	for _, url := range []string{
		"http://api.example.com", "http://api.example.com:443", "https://api.example.com:8443",
		"https://sub.api.example.com", "https://example.com", "https://api.example.com.example.org",
	} {
		g.Expect(fetchText(t.Context(), transport, url)).To(BeEmpty(), url)
	}
}

func TestARedirectCarriesTheTokenOnlyWithinItsHost(t *testing.T) {
	g := NewWithT(t)
	refuse := func(w http.ResponseWriter, req *http.Request) {
		w.WriteHeader(http.StatusUnauthorized)
		_, _ = io.WriteString(w, req.Header.Get("Authorization"))
	}
	elsewhere := httptest.NewServer(http.HandlerFunc(refuse))
	defer elsewhere.Close()
	mux := http.NewServeMux()
	mux.Handle("/away", http.RedirectHandler(elsewhere.URL, http.StatusTemporaryRedirect))
	mux.Handle("/moved", http.RedirectHandler("/here", http.StatusFound))
	mux.HandleFunc("/here", func(w http.ResponseWriter, req *http.Request) {
		_, _ = io.WriteString(w, req.Header.Get("Authorization"))
	})
	home := httptest.NewServer(mux)
	defer home.Close()

	cfg, err := credentials(g, minting(0, 0)).Config(&rest.Config{Host: home.URL})
	g.Expect(err).NotTo(HaveOccurred())
	transport, err := rest.TransportFor(cfg)
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(fetchText(t.Context(), transport, home.URL+"/away")).To(BeEmpty())
	g.Expect(fetchText(t.Context(), transport, home.URL+"/moved")).To(Equal("Bearer token-1"), "another host's 401 retires nothing")
}

func TestAWrapperCannotTakeTheTokenToAnotherHost(t *testing.T) {
	g := NewWithT(t)
	base := &rest.Config{Host: api, Transport: echo}
	base.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(req *http.Request) (*http.Response, error) {
			req = req.Clone(req.Context())
			req.URL.Host = "mirror.example.com"
			return next.RoundTrip(req)
		})
	})
	cfg, err := credentials(g, static("secret")).Config(base)
	g.Expect(err).NotTo(HaveOccurred())
	transport, err := rest.TransportFor(cfg)
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(fetchText(t.Context(), transport, api)).To(BeEmpty())
}

func TestConfigKeepsLimitsAndDropsAPasswordInTheHost(t *testing.T) {
	g := NewWithT(t)
	limiter := flowcontrol.NewFakeAlwaysRateLimiter()
	cfg, err := credentials(g, static("secret")).Config(&rest.Config{
		Host: "https://admin:hunter2@api.example.com/prefix", Username: "admin", Password: "hunter2", QPS: 7, Burst: 9, RateLimiter: limiter,
	})
	g.Expect(err).NotTo(HaveOccurred())
	cfg.WrapTransport = nil
	g.Expect(cfg).To(Equal(&rest.Config{Host: api + "/prefix", QPS: 7, Burst: 9, RateLimiter: limiter}))
}

func TestAnAddressThatCannotWorkIsAnError(t *testing.T) {
	g := NewWithT(t)
	creds := credentials(g, static("secret"))
	g.Expect(creds.Config(nil)).Error().To(MatchError(ContainSubstring("base config is nil")))
	for _, host := range []string{"", "ftp://api.example.com", "https://admin:hunter2@bad host"} {
		g.Expect(creds.Config(&rest.Config{Host: host})).Error().To(MatchError(And(ContainSubstring("Host"), Not(ContainSubstring("hunter2")))))
		g.Expect(creds.Transport(host, echo)).Error().To(MatchError(And(ContainSubstring("host"), Not(ContainSubstring("hunter2")))))
	}
	withCertificate := &http.Transport{TLSClientConfig: &tls.Config{Certificates: []tls.Certificate{{}}}}
	g.Expect(creds.Config(&rest.Config{Host: api, Transport: withCertificate})).Error().To(MatchError(ContainSubstring("client certificate")))
}

type closeCounter struct {
	io.Reader
	closed int
}

func (c *closeCounter) Close() error { c.closed++; return nil }

func TestTheRequestIsLeftAloneAndItsBodyClosed(t *testing.T) {
	g := NewWithT(t)
	body := &closeCounter{Reader: strings.NewReader("body")}
	req, err := http.NewRequest(http.MethodPost, api, body)
	g.Expect(err).NotTo(HaveOccurred())
	for _, src := range []tokensource.Source{static("secret"), failing(errDown)} {
		transport, err := credentials(g, src).Transport(api, echo)
		g.Expect(err).NotTo(HaveOccurred())
		if resp, err := transport.RoundTrip(req); err == nil {
			g.Expect(resp.Body.Close()).To(Succeed())
		}
	}
	g.Expect(req.Header).To(BeEmpty())
	g.Expect(body.closed).To(Equal(1))
}

func TestAWebSocketRefusedWithoutAStatusIsOpenedAgain(t *testing.T) {
	g := NewWithT(t)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if req.Header.Get("Authorization") == "Bearer token-1" {
			http.Error(w, "log in", http.StatusUnauthorized)
			return
		}
		http.Error(w, req.Header.Get("Authorization")+" for "+req.Header.Get("Sec-WebSocket-Protocol"), http.StatusTeapot)
	}))
	defer server.Close()
	cfg, err := credentials(g, minting(0, 0)).Config(&rest.Config{Host: server.URL})
	g.Expect(err).NotTo(HaveOccurred())
	transport, holder, err := websocket.RoundTripperFor(cfg)
	g.Expect(err).NotTo(HaveOccurred())
	req, err := http.NewRequest(http.MethodGet, server.URL, nil)
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(websocket.Negotiate(transport, holder, req, "chat")).Error().To(MatchError(ContainSubstring("Bearer token-2 for chat")))
}

func TestARequestStillWaitingForAnHTTP2ConnectionDropsARefusedToken(t *testing.T) {
	copying := func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(req *http.Request) (*http.Response, error) { return next.RoundTrip(req.Clone(req.Context())) })
	}
	for name, tc := range map[string]struct {
		wrapper  func(http.RoundTripper) http.RoundTripper
		beneath  bool
		refusals int
	}{
		"directly":                    {refusals: 1},
		"through a wrapper":           {wrapper: copying, refusals: 1},
		"or is resent if that is all": {beneath: true, refusals: 2},
	} {
		t.Run(name, func(t *testing.T) {
			g := NewWithT(t)
			var refusals atomic.Int32
			server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
				if req.Header.Get("Authorization") == "Bearer token-1" {
					refusals.Add(1)
					w.Header().Set("Connection", "close")
					w.WriteHeader(http.StatusUnauthorized)
				}
				_, _ = io.WriteString(w, req.Header.Get("Authorization"))
			}))
			server.EnableHTTP2 = true
			server.StartTLS()
			defer server.Close()
			base := &rest.Config{Host: server.URL, Transport: server.Client().Transport, WrapTransport: tc.wrapper}
			if tc.beneath {
				base.Transport = copying(base.Transport)
			}
			cfg, err := credentials(g, minting(0, 0)).Config(base)
			g.Expect(err).NotTo(HaveOccurred())
			transport, err := rest.TransportFor(cfg)
			g.Expect(err).NotTo(HaveOccurred())

			// The caller's own hooks still run. This one lets another request get the token refused.
			var connected atomic.Bool
			overtake := sync.OnceFunc(func() { g.Expect(fetchText(t.Context(), transport, server.URL)).To(Equal("Bearer token-2")) })
			ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{
				GetConn: func(string) { overtake() },
				GotConn: func(httptrace.GotConnInfo) { connected.Store(true) },
			})
			g.Expect(fetchText(ctx, transport, server.URL)).To(Equal("Bearer token-2"))
			g.Expect(refusals.Load()).To(BeEquivalentTo(tc.refusals))
			g.Expect(connected.Load()).To(BeTrue())
		})
	}
}

func TestTheTokenIsNeverShown(t *testing.T) {
	simulate(t, func(g *WithT) {
		const secret = "very-secret-value"
		r := newRig(g, static(secret), tokensource.Options{})
		g.Expect(r.get()).To(Equal(secret))
		var requestContext context.Context
		cfg, err := r.Config(&rest.Config{Host: api, Transport: roundTripper(func(req *http.Request) (*http.Response, error) {
			requestContext = req.Context()
			return echo(req)
		})})
		g.Expect(err).NotTo(HaveOccurred())
		transport, err := rest.TransportFor(cfg)
		g.Expect(err).NotTo(HaveOccurred())
		g.Expect(fetchText(context.Background(), transport, api)).To(ContainSubstring(secret))

		r.refuse(secret)
		r.swap(failing(errors.New("cannot renew " + secret)))
		_, failure := r.get()
		g.Expect(failure).To(MatchError(ContainSubstring("cannot renew [redacted]")))

		token := tokensource.Token{Value: secret}
		shown := fmt.Sprint(r.logged(), token.MarshalLog(), token.LogValue(), requestContext)
		for _, verb := range []string{"%v", "%+v", "%#v", "%s", "%q", "%d"} {
			for _, value := range []any{token, &token, []tokensource.Token{token}, r.Credentials, r.Status(), cfg, transport, failure} {
				shown += fmt.Sprintf(verb, value)
			}
		}
		g.Expect(shown).To(ContainSubstring("The server refused the token"))
		g.Expect(shown).NotTo(ContainSubstring(secret))
	})
}
