package tokensource_test

import (
	"context"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/transport"
	"k8s.io/client-go/util/flowcontrol"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
	"github.com/tenure-operator/tenure/pkg/tokensource"
)

var _ = Describe("Config", func() {
	var (
		w     *world
		other *tenuretest.User
	)
	BeforeEach(func(ctx context.Context) {
		w = newWorld(ctx)
		var err error
		other, err = cluster.NewUser(ctx, "other")
		Expect(err).NotTo(HaveOccurred())
	})

	DescribeTable("has the source's identity and leaves its input alone",
		func(ctx context.Context, addCredential func(base *rest.Config, token string)) {
			base := rest.AnonymousClientConfig(cluster.Config())
			addCredential(base, other.Token(time.Hour).Value)
			formerly, err := whoAmI(ctx, kubernetes.NewForConfigOrDie(base))
			Expect(err).NotTo(HaveOccurred())
			Expect(formerly).NotTo(Equal(w.user.Name()))
			before := rest.CopyConfig(base)

			_, clients := connect(w.issuer(time.Hour), tokensource.Options{}, base)
			Expect(whoAmI(ctx, clients)).To(Equal(w.user.Name()))

			Expect(whoAmI(ctx, kubernetes.NewForConfigOrDie(base))).To(Equal(formerly))
			base.WrapTransport, before.WrapTransport = nil, nil // functions cannot be compared
			Expect(base).To(Equal(before))
		},
		Entry("over a token", func(base *rest.Config, token string) { base.BearerToken = token }),
		Entry("over a token file", func(base *rest.Config, token string) {
			base.BearerTokenFile = filepath.Join(GinkgoT().TempDir(), "token")
			Expect(os.WriteFile(base.BearerTokenFile, []byte(token), 0o600)).To(Succeed())
		}),
		Entry("over an exec plugin", func(base *rest.Config, token string) {
			base.ExecProvider = &clientcmdapi.ExecConfig{
				APIVersion: "client.authentication.k8s.io/v1", InteractiveMode: clientcmdapi.NeverExecInteractiveMode, Command: "echo",
				Args: []string{`{"apiVersion":"client.authentication.k8s.io/v1","kind":"ExecCredential","status":{"token":"` + token + `"}}`},
			}
		}),
		Entry("over an administrator's certificate", func(base *rest.Config, _ string) {
			base.TLSClientConfig = cluster.Config().TLSClientConfig
		}),
		Entry("over a wrapper that sets a token", func(base *rest.Config, token string) {
			base.Wrap(func(next http.RoundTripper) http.RoundTripper {
				return roundTripper(func(req *http.Request) (*http.Response, error) {
					req = req.Clone(req.Context())
					req.Header.Set("Authorization", "Bearer "+token)
					return next.RoundTrip(req)
				})
			})
		}),
		Entry("over other Credentials", func(base *rest.Config, token string) {
			_, cfg := configFor(static(token), tokensource.Options{}, base)
			*base = *cfg
		}),
	)

	It("keeps impersonation, wrappers, the proxy setting and the dialer", func(ctx context.Context) {
		impersonate := testkit.Rule(corev1.Resource("users"), "impersonate")
		Expect(w.user.Grant(ctx, tenuretest.Grant{Rules: []rbacv1.PolicyRule{impersonate}})).To(Succeed())
		var wrapped, proxied, dialled atomic.Int32
		base := cluster.Config()
		base.Impersonate.UserName = "auditor"
		base.Proxy = func(*http.Request) (*url.URL, error) { proxied.Add(1); return nil, nil }
		base.Dial = countingDialer(&dialled)
		base.WrapTransport = transport.WrapperFunc(func(next http.RoundTripper) http.RoundTripper {
			return roundTripper(func(req *http.Request) (*http.Response, error) { wrapped.Add(1); return next.RoundTrip(req) })
		})

		source := w.issuer(time.Hour)
		_, clients := connect(source, tokensource.Options{}, base)
		Expect(whoAmI(ctx, clients)).To(Equal("auditor"))
		Expect([]int32{wrapped.Load(), proxied.Load(), dialled.Load(), int32(source.count())}).To(HaveEach(BeEquivalentTo(1)))
	})

	It("shares one token with copies that have their own connection and rate limiter", func(ctx context.Context) {
		source := w.issuer(time.Hour)
		_, cfg := configFor(source, tokensource.Options{}, w.proxy.Config())
		var dialled atomic.Int32
		derived := rest.CopyConfig(cfg)
		derived.Dial, derived.RateLimiter = countingDialer(&dialled), flowcontrol.NewTokenBucketRateLimiter(100, 100)

		Expect(w.create(ctx, kubernetes.NewForConfigOrDie(cfg))).To(Succeed())
		source.revokeAll()
		Expect(w.create(ctx, kubernetes.NewForConfigOrDie(derived))).To(Succeed())
		Expect(w.create(ctx, kubernetes.NewForConfigOrDie(cfg))).To(Succeed())
		Expect(dialled.Load()).To(BeNumerically(">", 0))
		Expect(w.proxy.Answered(everything, http.StatusUnauthorized)).To(Equal(1))
		Expect(source.count()).To(Equal(2))
	})

	It("lends nothing to a copy that is given a token of its own", func(ctx context.Context) {
		_, cfg := configFor(w.issuer(time.Hour), tokensource.Options{}, cluster.Config())
		cfg.BearerToken = other.Token(time.Hour).Value
		Expect(whoAmI(ctx, kubernetes.NewForConfigOrDie(cfg))).To(Equal(other.Name()))
	})

	It("keeps the built-in election going, releases the Lease with a dead token, and outlives the manager", func(ctx context.Context) {
		Expect(w.user.Grant(ctx, tenuretest.Grant{Namespace: w.namespace, Rules: []rbacv1.PolicyRule{
			testkit.Rule(coordinationv1.Resource("leases"), "get", "create", "update"),
			testkit.Rule(corev1.Resource("events"), "create", "patch"),
		}})).To(Succeed())
		source := w.issuer(time.Hour)
		creds, cfg := configFor(source, tokensource.Options{}, w.proxy.Config())
		opts := testkit.ManagerOptions(scheme.Scheme)
		opts.LeaderElection, opts.LeaderElectionID, opts.LeaderElectionNamespace = true, "lock", w.namespace
		opts.LeaderElectionReleaseOnCancel, opts.RetryPeriod = true, new(200*time.Millisecond)
		mgr, err := manager.New(cfg, opts)
		Expect(err).NotTo(HaveOccurred())
		Expect(mgr.Add(creds)).To(Succeed())
		stop := testkit.Run(mgr)
		DeferCleanup(stop)
		Eventually(mgr.Elected()).Should(BeClosed())

		renewals := tenuretest.Match{Verbs: []string{"update"}, Path: "/leases"}
		for fetches := 2; fetches <= 4; fetches++ {
			source.revokeAll()
			Eventually(source.count).Should(Equal(fetches))
			renewed := w.proxy.Answered(renewals, http.StatusOK)
			Eventually(w.proxy.Answered).WithArguments(renewals, http.StatusOK).Should(BeNumerically(">", renewed+1))
		}
		Expect(w.proxy.Answered(renewals, http.StatusUnauthorized)).To(BeNumerically(">", 0))

		source.revokeAll()
		Expect(stop()).To(Succeed())
		lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: w.namespace, Name: "lock"}}
		Expect(cluster.Client().Get(ctx, client.ObjectKeyFromObject(lease), lease)).To(Succeed())
		Expect(lease.Spec.HolderIdentity).To(HaveValue(BeEmpty()))

		source.revokeAll()
		Expect(w.create(ctx, kubernetes.NewForConfigOrDie(mgr.GetConfig()))).To(Succeed())
	})

	It("stays on https when only the dropped certificate implied it", func() {
		base := &rest.Config{Host: strings.TrimPrefix(cluster.Config().Host, "https://")}
		base.CertData, base.KeyData = cluster.Config().CertData, cluster.Config().KeyData
		_, cfg := configFor(static("unused"), tokensource.Options{}, base)
		Expect(rest.IsConfigTransportTLS(*cfg)).To(BeTrue())
	})
})

func countingDialer(count *atomic.Int32) func(ctx context.Context, network, address string) (net.Conn, error) {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		count.Add(1)
		return (&net.Dialer{}).DialContext(ctx, network, address)
	}
}
