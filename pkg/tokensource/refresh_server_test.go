package tokensource_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"github.com/golang-jwt/jwt/v5"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"
	"k8s.io/client-go/util/keyutil"

	"github.com/tenure-operator/tenure/pkg/tenuretest"
	"github.com/tenure-operator/tenure/pkg/tokensource"
)

var _ = Describe("A token that ends", func() {
	var w *world
	creates := tenuretest.Match{Verbs: []string{"create"}}
	BeforeEach(func(ctx context.Context) { w = newWorld(ctx) })

	It("costs a watch no event and no request over five rotations", func(ctx context.Context) {
		source := w.issuer(time.Hour)
		_, clients := connect(source, tokensource.Options{}, w.proxy.Config())
		admin := kubernetes.NewForConfigOrDie(cluster.Config())
		list, err := clients.CoreV1().ConfigMaps(w.namespace).List(ctx, metav1.ListOptions{})
		Expect(err).NotTo(HaveOccurred())
		// A RetryWatcher gives up for good at the first 401 that it sees.
		watcher, err := watchtools.NewRetryWatcherWithContext(ctx, list.ResourceVersion,
			&cache.ListWatch{WatchFuncWithContext: clients.CoreV1().ConfigMaps(w.namespace).Watch})
		Expect(err).NotTo(HaveOccurred())
		defer watcher.Stop()

		watches := tenuretest.Match{Verbs: []string{"watch"}}
		for range 5 {
			Eventually(w.proxy.Open).WithArguments(watches).Should(Equal(1))
			cut := w.proxy.Cut(watches)
			Eventually(w.proxy.Open).WithArguments(watches).Should(BeZero())
			source.revokeAll()
			Expect(w.create(ctx, admin)).To(Succeed())
			Expect(cut.Hits()).To(BeNumerically(">", 0))
			cut.Heal()
			Eventually(watcher.ResultChan()).Should(Receive(HaveField("Type", watch.Added)))
		}
		Expect(w.proxy.Answered(watches, http.StatusUnauthorized)).To(Equal(5))
		Expect(source.count()).To(Equal(6))
	})

	It("fails no request while tokens really expire", func(ctx context.Context) {
		source := w.issuer(2 * time.Second)
		_, clients := connect(source, tokensource.Options{}, w.proxy.Config())
		Eventually(func() int {
			Expect(whoAmI(ctx, clients)).To(Equal(w.user.Name()))
			return source.count()
		}).Should(BeNumerically(">=", 4))

		_, stock := connect(static(source.issued[0]), tokensource.Options{}, w.proxy.Config())
		Eventually(w.create).WithArguments(ctx, stock).Should(Satisfy(apierrors.IsUnauthorized))
	})

	It("is sent although it looks expired, for as long as the server takes it", Serial, func(ctx context.Context) {
		// The server allows a ServiceAccount's token a minute past its exp.
		token, err := tokensource.ServiceAccount(cluster.Client(), w.user.ServiceAccount(), authenticationv1.TokenRequestSpec{}).Token(ctx)
		Expect(err).NotTo(HaveOccurred())
		creds, clients := connect(static(resigned(token.Value, time.Now().Add(-time.Second))), tokensource.Options{}, w.user.Config())
		for range 20 {
			Expect(whoAmI(ctx, clients)).To(Equal(w.user.Name()))
		}
		Expect(creds.Status().Expiry).To(And(Not(BeZero()), BeTemporally("<", time.Now())))
		Expect(creds.Status().State).To(Equal(tokensource.StateActive))
	})

	Context("early", func() {
		var (
			source  *issuer
			clients kubernetes.Interface
		)
		BeforeEach(func(ctx context.Context) {
			source = w.issuer(time.Hour)
			_, clients = connect(source, tokensource.Options{}, w.proxy.Config())
			Expect(clients.CoreV1().ConfigMaps(w.namespace).List(ctx, metav1.ListOptions{})).NotTo(BeNil())
		})

		It("has a create sent once more, with its body", func(ctx context.Context) {
			source.revokeAll()
			Expect(w.create(ctx, clients)).To(Succeed())
			Expect(w.proxy.Requests(creates)).To(HaveExactElements(HaveField("Code", 401), HaveField("Code", 201)))
			Expect(w.stored(ctx)).To(ConsistOf(HaveField("Data", HaveKeyWithValue("text", "intact"))))
		})

		It("returns the 401 for a body that cannot be sent again, and recovers for the next", func(ctx context.Context) {
			source.revokeAll()
			body := io.MultiReader(strings.NewReader(`{"metadata":{"name":"streamed"}}`))
			err := clients.CoreV1().RESTClient().Post().Namespace(w.namespace).Resource("configmaps").Body(body).Do(ctx).Error()
			Expect(err).To(Satisfy(apierrors.IsUnauthorized))
			Expect(w.create(ctx, clients)).To(Succeed())
			Expect(w.proxy.Requests(creates)).To(HaveExactElements(HaveField("Code", 401), HaveField("Code", 201)))
		})

		It("is replaced by one fetch for 100 requests, one of whose refusals comes late", Serial, func(ctx context.Context) {
			source.revokeAll()
			late := w.proxy.DelayReply(tenuretest.Match{Times: 1}, time.Hour)
			straggler := make(chan error, 1)
			go func() { straggler <- w.create(ctx, clients) }()
			Eventually(late.Hits).Should(Equal(1))

			Expect(together(99, func(int) error { return w.create(ctx, clients) })).To(HaveEach(Succeed()))
			Expect(straggler).NotTo(Receive())
			late.Heal()
			Eventually(straggler).Should(Receive(Succeed()))

			Expect(w.create(ctx, clients)).To(Succeed())
			Expect(source.count()).To(Equal(2))
			Expect(w.stored(ctx)).To(HaveLen(101))
		})

		It("is not what a 403 means", func(ctx context.Context) {
			_, err := clients.CoreV1().Secrets(w.namespace).List(ctx, metav1.ListOptions{})
			Expect(err).To(Satisfy(apierrors.IsForbidden))
			Expect(w.create(ctx, clients)).To(Succeed())
			Expect(source.count()).To(Equal(1))
			Expect(w.proxy.Count(tenuretest.Match{Path: "/secrets"})).To(Equal(1))
		})
	})

	It("returns a second 401, and is not ready", func(ctx context.Context) {
		source := w.issuer(time.Hour)
		creds, clients := connect(tokensource.Func(func(ctx context.Context) (tokensource.Token, error) {
			defer source.revokeAll()
			return source.Token(ctx)
		}), tokensource.Options{}, w.proxy.Config())
		Expect(w.create(ctx, clients)).To(Satisfy(apierrors.IsUnauthorized))
		Expect(w.proxy.Requests(creates)).To(HaveExactElements(HaveField("Code", 401), HaveField("Code", 401)))
		Expect(source.count()).To(Equal(2))
		Expect(creds.Status().State).To(Equal(tokensource.StateRefused))
	})

	It("fails none of the requests on an HTTP/2 connection that the server closes for it", Serial, func(ctx context.Context) {
		const requests, rounds = 100, 3
		for range rounds {
			source := w.issuer(time.Hour)
			creds, clients := connect(source, tokensource.Options{}, w.user.Config())
			// Opens the shared connection without letting the server cache a success for the token.
			Expect(whoAmI(ctx, kubernetes.NewForConfigOrDie(w.user.Config()))).NotTo(BeEmpty())
			Expect(creds.Token()).NotTo(BeNil())
			source.revokeAll()

			Expect(together(requests, func(i int) error {
				if i%2 == 0 {
					return w.create(ctx, clients)
				}
				_, err := clients.CoreV1().ConfigMaps(w.namespace).List(ctx, metav1.ListOptions{Limit: 1})
				return err
			})).To(HaveEach(Succeed()))
			Expect(source.count()).To(Equal(2))
		}
		Expect(w.stored(ctx)).To(HaveLen(rounds * requests / 2))
	})

	DescribeTable("serves until then while the source is broken, and gives way to the cause",
		func(ctx context.Context, broken tokensource.Func, cause string) {
			var last atomic.Pointer[tenuretest.Token]
			var served atomic.Bool
			creds, clients := connect(tokensource.Func(func(ctx context.Context) (tokensource.Token, error) {
				if served.Load() {
					return broken(ctx)
				}
				token := w.user.Token(3 * time.Second)
				last.Store(&token)
				return tokensource.Token{Value: token.Value}, nil
			}), tokensource.Options{RefreshAt: 0.05, Timeout: time.Second}, w.proxy.Config())
			// The source breaks only once a token has served, however long the first request takes.
			Eventually(whoAmI).WithArguments(ctx, clients).Should(Equal(w.user.Name()))
			served.Store(true)

			var err error
			Eventually(func() error {
				_, err = whoAmI(ctx, clients)
				return err
			}).Should(HaveOccurred())
			Expect(time.Now()).To(BeTemporally(">=", last.Load().Expiry))
			Expect(err).To(SatisfyAll(MatchError(tokensource.ErrNoToken), MatchError(ContainSubstring(cause))))

			sent := w.proxy.Count(everything)
			Expect(w.create(ctx, clients)).To(MatchError(ContainSubstring(cause)))
			Expect(w.proxy.Count(everything)).To(Equal(sent), "nothing goes out without a token")
			Expect(creds.Status()).To(HaveField("State", tokensource.StateExpired))
			Expect(creds.ReadinessCheck()(nil)).To(MatchError(ContainSubstring(cause)))
		},
		Entry("by hanging", tokensource.Func(hang), "did not answer in time", SpecTimeout(2*time.Minute)),
		Entry("by failing", failing(errors.New("issuer is down")), "issuer is down"),
		Entry("by returning nothing", static(""), "the token is empty"),
	)

	It("never makes an object look absent because the source's Secret is", func(ctx context.Context) {
		_, clients := connect(failing(apierrors.NewNotFound(corev1.Resource("secrets"), "login")), tokensource.Options{}, w.proxy.Config())
		_, err := clients.CoreV1().ConfigMaps(w.namespace).Get(ctx, "any", metav1.GetOptions{})
		Expect(err).To(MatchError(ContainSubstring(`"login" not found`)))
		Expect(err).NotTo(Satisfy(apierrors.IsNotFound))
	})
})

// resigned returns a ServiceAccount's token with another exp, signed with the server's own key.
func resigned(value string, expiry time.Time) string {
	GinkgoHelper()
	claims := jwt.MapClaims{}
	token, _, err := jwt.NewParser().ParseUnverified(value, claims)
	Expect(err).NotTo(HaveOccurred())
	claims["exp"] = expiry.Unix()
	key, err := keyutil.PrivateKeyFromFile(filepath.Join(apiServer.CertDir, "sa-signer.key"))
	Expect(err).NotTo(HaveOccurred())
	value, err = token.SignedString(key)
	Expect(err).NotTo(HaveOccurred())
	return value
}
