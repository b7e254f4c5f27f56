package tokensource_test

import (
	"context"
	"crypto/tls"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"sync"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"k8s.io/client-go/rest"

	"github.com/tenure-operator/tenure/pkg/tokensource"
)

// http2Conn returns what an HTTP/2 transport reports before each try of a request.
func http2Conn(t *testing.T) httptrace.GotConnInfo {
	server := httptest.NewUnstartedServer(http.NotFoundHandler())
	server.EnableHTTP2, server.Config.ErrorLog = true, log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	config := server.Client().Transport.(*http.Transport).TLSClientConfig.Clone()
	config.NextProtos = []string{"h2"}
	conn, err := tls.Dial("tcp", server.Listener.Addr().String(), config)
	NewWithT(t).Expect(err).NotTo(HaveOccurred())
	NewWithT(t).Expect(conn.ConnectionState().NegotiatedProtocol).To(Equal("h2"))
	_ = conn.Close()
	return httptrace.GotConnInfo{Conn: conn}
}

func announce(ctx context.Context, conn httptrace.GotConnInfo) {
	if trace := httptrace.ContextClientTrace(ctx); trace != nil {
		trace.GotConn(conn)
	}
}

// over puts the rig's config on top of wire, which stands for the transport that client-go would make.
func (r *rig) over(g *WithT, wrapper func(http.RoundTripper) http.RoundTripper, wire roundTripper) http.RoundTripper {
	cfg, err := r.Config(&rest.Config{Host: api, WrapTransport: wrapper})
	g.Expect(err).NotTo(HaveOccurred())
	return cfg.WrapTransport(wire)
}

// replace has the server refuse token-1 to another request.
func (r *rig) replace(g *WithT) {
	r.refuse("token-1")
	g.Expect(r.get()).To(Equal("token-2"))
}

func TestARefusedTokenIsSwappedAlthoughItWasReadAgainMeanwhile(t *testing.T) {
	conn := http2Conn(t)
	simulate(t, func(g *WithT) {
		r := newRig(g, static("token-1"), tokensource.Options{})
		transport := r.over(g, nil, func(req *http.Request) (*http.Response, error) {
			time.Sleep(time.Minute)
			g.Expect(r.get()).To(Equal("token-1"))
			g.Expect(r.fetches()).To(Equal(2))
			r.swap(static("token-2"))
			r.replace(g)
			announce(req.Context(), conn)
			return echo(req)
		})
		g.Expect(fetchText(context.Background(), transport, api)).To(Equal("Bearer token-2"))
	})
}

// The transport does not wait for the last try of a cancelled request, which may be reading the header.
func TestTheHeaderOfACancelledRequestIsLeftAlone(t *testing.T) {
	conn := http2Conn(t)
	for _, byChannel := range []bool{false, true} {
		simulate(t, func(g *WithT) {
			ctx, cancel := context.WithCancel(context.Background())
			defer cancel()
			req, err := http.NewRequestWithContext(ctx, http.MethodGet, api, nil)
			g.Expect(err).NotTo(HaveOccurred())
			giveUp := cancel
			if byChannel {
				channel := make(chan struct{})
				req.Cancel, giveUp = channel, func() { close(channel) } //nolint:staticcheck // as http.Client.Timeout does
			}
			r := newRig(g, minting(0, 0), tokensource.Options{})
			transport := r.over(g, nil, func(req *http.Request) (*http.Response, error) {
				announce(req.Context(), conn)
				r.replace(g)
				giveUp()
				announce(req.Context(), conn)
				g.Expect(req.Header.Get("Authorization")).To(Equal("Bearer token-1"))
				return nil, context.Canceled
			})
			g.Expect(transport.RoundTrip(req)).Error().To(MatchError(context.Canceled)) //nolint:bodyclose // there is none
		})
	}
}

func TestARequestThatIsSentTwiceAtOnceSharesNoHeaderThatChanges(t *testing.T) {
	conn := http2Conn(t)
	hedging := func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(req *http.Request) (*http.Response, error) {
			var second sync.WaitGroup
			defer second.Wait()
			second.Go(func() {
				if resp, err := next.RoundTrip(req); err == nil {
					_ = resp.Body.Close()
				}
			})
			time.Sleep(time.Second)
			return next.RoundTrip(req)
		})
	}
	for _, place := range []string{"wrapper", "config's transport", "next"} {
		t.Run(place, func(t *testing.T) {
			simulate(t, func(g *WithT) {
				r := newRig(g, minting(0, 0), tokensource.Options{})
				var changed []bool
				wire := roundTripper(func(req *http.Request) (*http.Response, error) {
					announce(req.Context(), conn)
					before := req.Header.Get("Authorization")
					r.replace(g)
					time.Sleep(time.Minute / 2)
					r.with(func() { changed = append(changed, req.Header.Get("Authorization") != before) })
					return echo(req)
				})
				transport := r.over(g, hedging, wire)
				var err error
				switch place {
				case "config's transport":
					var cfg *rest.Config
					cfg, err = r.Config(&rest.Config{Host: api, Transport: hedging(wire)})
					g.Expect(err).NotTo(HaveOccurred())
					transport, err = rest.TransportFor(cfg)
				case "next":
					transport, err = r.Transport(api, hedging(wire))
				}
				g.Expect(err).NotTo(HaveOccurred())
				g.Expect(fetchText(context.Background(), transport, api)).To(HavePrefix("Bearer token-"))
				g.Expect(changed).To(HaveExactElements(false, false))
			})
		})
	}
}

func TestAWrapperCannotTakeASwappedTokenToAnotherHost(t *testing.T) {
	conn := http2Conn(t)
	failover := func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(req *http.Request) (*http.Response, error) {
			if resp, err := next.RoundTrip(req); err == nil {
				return resp, nil
			}
			req = req.Clone(req.Context())
			req.URL.Host = "mirror.example.com"
			return next.RoundTrip(req)
		})
	}
	simulate(t, func(g *WithT) {
		r := newRig(g, minting(0, 0), tokensource.Options{})
		transport := r.over(g, failover, func(req *http.Request) (*http.Response, error) {
			if req.URL.Host == "mirror.example.com" {
				return echo(req)
			}
			r.replace(g)
			announce(req.Context(), conn)
			g.Expect(req.Header.Get("Authorization")).To(Equal("Bearer token-2"))
			return nil, io.ErrUnexpectedEOF
		})
		g.Expect(fetchText(context.Background(), transport, api)).To(BeEmpty())
	})
}

func TestTheContextOfAnAnsweredRequestHoldsUpNoOther(t *testing.T) {
	conn := http2Conn(t)
	simulate(t, func(g *WithT) {
		var used context.Context
		transport := newRig(g, minting(0, 0), tokensource.Options{}).over(g, nil, func(req *http.Request) (*http.Response, error) {
			used = req.Context() // as in Response.Request
			announce(used, conn)
			return echo(req)
		})
		g.Expect(fetchText(context.Background(), transport, api)).NotTo(BeEmpty())
		began := time.Now()
		g.Expect(fetchText(used, transport, api)).NotTo(BeEmpty())
		g.Expect(time.Since(began)).To(BeZero())
	})
}
