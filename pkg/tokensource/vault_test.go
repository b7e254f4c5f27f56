package tokensource_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/onsi/gomega"

	"github.com/tenure-operator/tenure/pkg/tokensource"
)

const (
	vaultRootToken = "root"
	allowedSecret  = "secret/data/allowed"
)

// vault is a real Vault in dev mode, with an AppRole that may use allowedSecret.
type vault struct {
	*WithT
	url       string
	transport *http.Transport
	role      map[string]string

	mu     sync.Mutex
	issued []string
}

type vaultAnswer struct {
	status int
	text   string
	Data   map[string]any
	Auth   struct {
		Token    string `json:"client_token"`
		Duration int    `json:"lease_duration"`
	}
}

func startVault(t *testing.T) *vault {
	program := os.Getenv("TENURE_TEST_VAULT")
	if program == "" {
		t.Skip("This needs Vault: run make test-vault")
	}
	v := &vault{WithT: NewWithT(t), transport: &http.Transport{}}
	free, err := net.Listen("tcp", "127.0.0.1:0")
	v.Expect(err).NotTo(HaveOccurred())
	v.Expect(free.Close()).To(Succeed())
	v.url = "http://" + free.Addr().String()

	var output bytes.Buffer
	server := exec.CommandContext(t.Context(), program, "server", "-dev", "-dev-no-store-token",
		"-dev-root-token-id="+vaultRootToken, "-dev-listen-address="+free.Addr().String())
	server.Env, server.Stdout, server.Stderr = []string{"HOME=" + t.TempDir()}, &output, &output
	v.Expect(server.Start()).To(Succeed())
	t.Cleanup(func() {
		v.transport.CloseIdleConnections()
		_ = server.Wait() // it was killed
		if t.Failed() {
			t.Log(output.String())
		}
	})

	v.Eventually(func() (vaultAnswer, error) {
		return v.call(v.transport, vaultRootToken, http.MethodPost, allowedSecret, map[string]any{"data": map[string]string{"key": "value"}})
	}, time.Minute, 100*time.Millisecond).Should(Satisfy(func(a vaultAnswer) bool { return a.status == http.StatusOK }))
	v.asRoot("sys/policies/acl/operator", map[string]any{"policy": `path "` + allowedSecret + `" { capabilities = ["read", "update"] }`})
	v.asRoot("sys/auth/approle", map[string]any{"type": "approle"})
	v.asRoot("auth/approle/role/operator", map[string]any{"role_id": "operator", "token_policies": "operator", "token_ttl": "1h"})
	v.role = map[string]string{"role_id": "operator", "secret_id": fmt.Sprint(v.asRoot("auth/approle/role/operator/secret-id", nil).Data["secret_id"])}
	return v
}

func (v *vault) call(through http.RoundTripper, token, method, path string, body any) (vaultAnswer, error) {
	encoded, err := json.Marshal(body)
	if err != nil {
		return vaultAnswer{}, err
	}
	req, err := http.NewRequest(method, v.url+"/v1/"+path, bytes.NewReader(encoded))
	if err != nil {
		return vaultAnswer{}, err
	}
	if token != "" {
		req.Header.Set("Authorization", "Bearer "+token)
	}
	resp, err := (&http.Client{Transport: through, Timeout: time.Minute}).Do(req)
	if err != nil {
		return vaultAnswer{}, err
	}
	defer func() { _ = resp.Body.Close() }()
	text, err := io.ReadAll(resp.Body)
	answer := vaultAnswer{status: resp.StatusCode, text: string(text)}
	if err == nil && len(text) > 0 {
		err = json.Unmarshal(text, &answer)
	}
	return answer, err
}

func (v *vault) asRoot(path string, body map[string]any) vaultAnswer {
	v.THelper()
	answer, err := v.call(v.transport, vaultRootToken, http.MethodPost, path, body)
	v.Expect(err).NotTo(HaveOccurred())
	v.Expect(answer.status).To(BeNumerically("<", 300), answer.text)
	return answer
}

// Token logs in.
func (v *vault) Token(context.Context) (tokensource.Token, error) {
	answer, err := v.call(v.transport, "", http.MethodPost, "auth/approle/login", v.role)
	if err != nil {
		return tokensource.Token{}, err
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	v.issued = append(v.issued, answer.Auth.Token)
	return tokensource.Token{Value: answer.Auth.Token, Expiry: time.Now().Add(time.Duration(answer.Auth.Duration) * time.Second)}, nil
}

func (v *vault) logins() []string {
	v.mu.Lock()
	defer v.mu.Unlock()
	return append([]string(nil), v.issued...)
}

// revokeNewest also proves that Vault now refuses the token.
func (v *vault) revokeNewest() {
	v.THelper()
	tokens := v.logins()
	newest := tokens[len(tokens)-1]
	v.asRoot("auth/token/revoke", map[string]any{"token": newest})
	answer, err := v.call(v.transport, newest, http.MethodGet, allowedSecret, nil)
	v.Expect(err).NotTo(HaveOccurred())
	v.Expect(answer.status).To(Equal(http.StatusForbidden))
}

// connect returns new credentials with their transport, and counts logins from zero.
func (v *vault) connect(t *testing.T, refused func(*http.Response) bool) (*tokensource.Credentials, http.RoundTripper) {
	v.WithT, v.issued = NewWithT(t), nil
	creds := credentials(v.WithT, v)
	return creds, transportFor(v.WithT, creds, tokensource.API{Hosts: []string{v.url}, Refused: refused}, v.transport)
}

// use reads or writes the secret.
func (v *vault) use(through http.RoundTripper, method string) error {
	answer, err := v.call(through, "", method, allowedSecret, map[string]any{"data": map[string]string{"key": "value"}})
	if err == nil && answer.status != http.StatusOK {
		err = fmt.Errorf("%s: %d %s", method, answer.status, strings.TrimSpace(answer.text))
	}
	return err
}

func TestVault(t *testing.T) {
	v := startVault(t)

	t.Run("no request fails when the token is revoked", func(t *testing.T) {
		const revocations, workers, mostRequests = 5, 8, 100_000
		_, transport := v.connect(t, vaultRefused)
		var served atomic.Int32
		load, stop := context.WithCancel(t.Context())
		defer stop()
		failures := make(chan []error, 1)
		go func() {
			failures <- together(workers, func(i int) (err error) {
				for err == nil && load.Err() == nil && served.Add(1) < mostRequests {
					err = v.use(transport, []string{http.MethodGet, http.MethodPost}[i%2])
				}
				return err
			})
		}()
		for round := range revocations + 1 {
			v.Eventually(v.logins, time.Minute).Should(HaveLen(round + 1))
			v.Eventually(served.Load, time.Minute).Should(BeNumerically(">", served.Load()+100))
			if round < revocations {
				v.revokeNewest()
			}
		}
		stop()
		v.Expect(<-failures).To(HaveEach(Succeed()))
		v.Expect(v.logins()).To(HaveLen(revocations + 1))
		t.Logf("%d requests, %d revocations", served.Load(), revocations)
	})

	t.Run("a denied path causes no login", func(t *testing.T) {
		creds, transport := v.connect(t, vaultRefused)
		for range 200 {
			answer, err := v.call(transport, "", http.MethodGet, "secret/data/other", nil)
			v.Expect(err).NotTo(HaveOccurred())
			v.Expect(answer.status).To(Equal(http.StatusForbidden))
			v.Expect(answer.text).To(ContainSubstring("permission denied"))
		}
		v.Expect(v.logins()).To(HaveLen(1))
		v.Expect(creds.ReadinessCheck()(nil)).To(Succeed())
	})

	t.Run("without Refused, a revoked token fails until it is retired", func(t *testing.T) {
		creds, transport := v.connect(t, nil)
		v.Expect(v.use(transport, http.MethodGet)).To(Succeed())
		v.revokeNewest()
		v.Expect(v.use(transport, http.MethodGet)).To(MatchError(ContainSubstring("invalid token")))
		creds.Retire()
		v.Expect(v.use(transport, http.MethodGet)).To(Succeed())
		v.Expect(v.logins()).To(HaveLen(2))
	})
}
