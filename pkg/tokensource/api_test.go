package tokensource_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	. "github.com/onsi/gomega"

	"github.com/tenure-operator/tenure/pkg/tokensource"
)

const (
	standbyNode = "https://standby.example.com"
	revoked     = `{"errors":["permission denied","invalid token"]}`
	denied      = `{"errors":["permission denied"]}`
)

func answer(status int, body io.Reader) *http.Response {
	return &http.Response{StatusCode: status, Header: http.Header{}, Body: io.NopCloser(body)}
}

func transportFor(g *WithT, creds *tokensource.Credentials, api tokensource.API, next http.RoundTripper) http.RoundTripper {
	transport, err := creds.TransportFor(api, next)
	g.Expect(err).NotTo(HaveOccurred())
	return transport
}

// vaultNodes is a standby and an active node in memory. The active one refuses what the rig does.
func vaultNodes(g *WithT, r *rig) http.RoundTripper {
	return transportFor(g, r.Credentials, tokensource.API{Hosts: []string{standbyNode, api}, Refused: vaultRefused},
		roundTripper(func(req *http.Request) (*http.Response, error) {
			if strings.HasPrefix(req.URL.String(), standbyNode) {
				resp := answer(http.StatusTemporaryRedirect, http.NoBody)
				resp.Header.Set("Location", api+req.URL.Path)
				return resp, nil
			}
			switch resp, _ := r.serve(req); {
			case resp.StatusCode == http.StatusUnauthorized:
				return answer(http.StatusForbidden, strings.NewReader(revoked)), nil
			case req.URL.Path == "/denied":
				return answer(http.StatusForbidden, strings.NewReader(denied)), nil
			}
			return echo(req)
		}))
}

func TestTheAdopterSaysWhatARefusalIs(t *testing.T) {
	simulate(t, func(g *WithT) {
		r, ctx := newRig(g, minting(0, 0), tokensource.Options{}), context.Background()
		transport := vaultNodes(g, r)
		for range 100 {
			g.Expect(fetchText(ctx, transport, api+"/denied")).To(Equal(denied))
		}
		g.Expect(r.fetches()).To(Equal(1))

		r.refuse("token-1")
		g.Expect(fetchText(ctx, transport, api)).To(Equal("Bearer token-2"))

		r.with(func() { r.refuses = func(string, string) bool { return true } })
		g.Expect(fetchText(ctx, transport, api)).To(Equal(revoked), "a second refusal is returned whole")
	})
}

func TestRefusedReplacesTheTestFor401(t *testing.T) {
	simulate(t, func(g *WithT) {
		r := newRig(g, minting(0, 0), tokensource.Options{})
		r.refuse("token-1")
		r.client.Transport = transportFor(g, r.Credentials, tokensource.API{Hosts: []string{api}, Refused: vaultRefused}, roundTripper(r.serve))
		g.Expect(r.get()).Error().To(MatchError("status 401"))
		r.client.Transport = transportFor(g, r.Credentials, tokensource.API{Hosts: []string{api}}, roundTripper(r.serve))
		g.Expect(r.get()).To(Equal("token-2"))
	})
}

func TestAStandbysRedirectDoesNotVouchForTheToken(t *testing.T) {
	simulate(t, func(g *WithT) {
		r := newRig(g, minting(0, 0), tokensource.Options{})
		r.with(func() { r.refuses = func(string, string) bool { return true } })
		r.client.Transport = vaultNodes(g, r)
		for end := time.Now().Add(time.Minute); time.Now().Before(end); time.Sleep(10 * time.Millisecond) {
			g.Expect(fetchText(context.Background(), r.client.Transport, standbyNode)).To(Equal(revoked))
		}
		g.Expect(r.fetches()).To(BeNumerically("<", 130))
		g.Expect(r.ReadinessCheck()(nil)).To(MatchError(ContainSubstring("the server refuses")))
	})
}

func TestARedirectCarriesTheTokenAndTheBodyToEachNamedHost(t *testing.T) {
	g := NewWithT(t)
	report := http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if req.Header.Get("Authorization") == "Bearer token-1" {
			http.Error(w, revoked, http.StatusForbidden)
			return
		}
		body, _ := io.ReadAll(req.Body)
		_, _ = io.WriteString(w, string(body)+" from "+req.Header.Get("Authorization"))
	})
	active, stranger := httptest.NewServer(report), httptest.NewServer(report)
	defer active.Close()
	defer stranger.Close()
	mux := http.NewServeMux()
	mux.Handle("/active", http.RedirectHandler(active.URL, http.StatusTemporaryRedirect))
	mux.Handle("/stranger", http.RedirectHandler(stranger.URL, http.StatusTemporaryRedirect))
	standby := httptest.NewServer(mux)
	defer standby.Close()

	nodes := tokensource.API{Hosts: []string{standby.URL, active.URL}, Refused: vaultRefused}
	client := &http.Client{Transport: transportFor(g, credentials(g, minting(0, 0)), nodes, nil)}
	for path, want := range map[string]string{"/active": "data from Bearer token-2", "/stranger": "data from "} {
		resp, err := client.Post(standby.URL+path, "text/plain", strings.NewReader("data"))
		g.Expect(err).NotTo(HaveOccurred())
		g.Expect(io.ReadAll(resp.Body)).To(BeEquivalentTo(want))
		g.Expect(resp.Body.Close()).To(Succeed())
	}
}

func TestTheCallerGetsTheBodyAsIfRefusedHadNotReadIt(t *testing.T) {
	g := NewWithT(t)
	creds := credentials(g, static("secret"))
	for _, size := range []int{0, 1, 4095, 4096, 4097, 100_000} {
		for _, wanted := range []int{0, 1, 4096, 200_000} {
			for _, failure := range []error{nil, errDown} {
				text := bytes.Repeat([]byte("0123456789"), size/10+1)[:size]
				body := &closeCounter{Reader: &failsOnce{Reader: iotest.HalfReader(bytes.NewReader(text)), err: failure}}
				peek := func(resp *http.Response) bool {
					start, _ := io.ReadAll(io.LimitReader(resp.Body, int64(wanted)))
					g.Expect(string(start)).To(Equal(string(text[:min(size, wanted, 4096)])))
					g.Expect(resp.Body.Close()).To(Succeed())
					return false
				}
				got, err := fetchText(t.Context(), transportFor(g, creds, tokensource.API{Hosts: []string{api}, Refused: peek},
					roundTripper(func(*http.Request) (*http.Response, error) {
						return &http.Response{StatusCode: http.StatusOK, Body: body}, nil
					})), api)
				g.Expect(got).To(Equal(string(text)))
				g.Expect(errors.Is(err, failure)).To(BeTrue(), "%v", err)
				g.Expect(body.closed).To(Equal(1))
			}
		}
	}
}

// failsOnce ends with err, if there is one, and with io.EOF after that.
type failsOnce struct {
	io.Reader
	err error
}

func (f *failsOnce) Read(p []byte) (int, error) {
	n, err := f.Reader.Read(p)
	if err != nil && f.err != nil {
		err, f.err = f.err, nil
	}
	return n, err
}

func TestAnUpgradedConnectionStaysWritable(t *testing.T) {
	g := NewWithT(t)
	connection := struct {
		io.ReadCloser
		io.Writer
	}{http.NoBody, io.Discard}
	transport := transportFor(g, credentials(g, static("secret")), tokensource.API{Hosts: []string{api}, Refused: vaultRefused},
		roundTripper(func(*http.Request) (*http.Response, error) {
			return &http.Response{StatusCode: http.StatusSwitchingProtocols, Body: connection}, nil
		}))
	resp, err := transport.RoundTrip(httptest.NewRequest(http.MethodGet, api, nil))
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(resp.Body).To(Equal(connection))
	g.Expect(resp.Body.Close()).To(Succeed())
}

func TestAPanicInRefusedFailsOnlyItsRequest(t *testing.T) {
	g := NewWithT(t)
	body, creds := &closeCounter{Reader: http.NoBody}, credentials(g, static("secret"))
	transport := transportFor(g, creds, tokensource.API{Hosts: []string{api}, Refused: func(*http.Response) bool { panic("oops") }},
		roundTripper(func(*http.Request) (*http.Response, error) { return &http.Response{Body: body}, nil }))
	g.Expect(fetchText(t.Context(), transport, api)).Error().To(MatchError(And(ContainSubstring("API.Refused"), ContainSubstring("oops"))))
	g.Expect(body.closed).To(Equal(1))
	g.Expect(creds.Status().State).To(Equal(tokensource.StateActive))
}

func TestEachHostMustBeOneAddress(t *testing.T) {
	g := NewWithT(t)
	creds := credentials(g, static("secret"))
	g.Expect(creds.TransportFor(tokensource.API{}, echo)).Error().To(MatchError(ContainSubstring("API.Hosts is empty")))
	for _, host := range []string{"", "*.example.com", "a.example.com,b.example.com", "ftp://example.com", "https://admin:hunter2@bad host"} {
		g.Expect(creds.TransportFor(tokensource.API{Hosts: []string{api, host}}, echo)).Error().
			To(MatchError(And(ContainSubstring("API.Hosts[1]"), Not(ContainSubstring("hunter2")))), host)
	}
}
