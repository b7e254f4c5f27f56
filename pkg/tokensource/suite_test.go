package tokensource_test

import (
	"context"
	"sync"
	"testing"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/tenure-operator/tenure/internal/testing/suite"
	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
	"github.com/tenure-operator/tenure/pkg/tokensource"
)

var (
	cluster *tenuretest.Cluster
	// apiServer is set only in the process that runs the Serial specs.
	apiServer *envtest.APIServer
)

func TestMain(m *testing.M) {
	log.SetLogger(GinkgoLogr)
	klog.SetLogger(GinkgoLogr)
	suite.Main(m, "TestOnARealServer")
}

func TestOnARealServer(t *testing.T) {
	RegisterFailHandler(Fail)
	SetDefaultEventuallyTimeout(time.Minute)
	SetDefaultEventuallyPollingInterval(20 * time.Millisecond)
	RunSpecs(t, "tokensource")
}

// longestGrant is the most that the server gives a TokenRequest.
const longestGrant = 2 * time.Hour

var _ = suite.BeforeSuite(tenuretest.Options{Configure: func(env *envtest.Environment) {
	apiServer = env.ControlPlane.GetAPIServer()
	apiServer.Configure().Set("service-account-max-token-expiration", longestGrant.String())
}}, func(_ context.Context, started *tenuretest.Cluster) {
	cluster = started
})

// world is a namespace, a user who may use its ConfigMaps, and a proxy in front of the server.
type world struct {
	namespace string
	user      *tenuretest.User
	proxy     *tenuretest.Proxy
}

var everything = tenuretest.Match{}

func newWorld(ctx context.Context, rules ...rbacv1.PolicyRule) *world {
	GinkgoHelper()
	namespace, err := cluster.NewNamespace(ctx, "tokens", nil)
	Expect(err).NotTo(HaveOccurred())
	rules = append(rules, testkit.Rule(corev1.Resource("configmaps"), "get", "list", "watch", "create"))
	user, err := cluster.NewUser(ctx, "operator", tenuretest.Grant{Namespace: namespace, Rules: rules})
	Expect(err).NotTo(HaveOccurred())
	proxy, err := cluster.NewProxy(user.Config())
	Expect(err).NotTo(HaveOccurred())
	DeferCleanup(proxy.Close)
	return &world{namespace: namespace, user: user, proxy: proxy}
}

// issuer mints real tokens and can revoke them.
type issuer struct {
	user *tenuretest.User
	ttl  time.Duration

	mu     sync.Mutex
	issued []string
}

func (w *world) issuer(ttl time.Duration) *issuer { return &issuer{user: w.user, ttl: ttl} }

func (i *issuer) Token(context.Context) (tokensource.Token, error) {
	i.mu.Lock()
	defer i.mu.Unlock()
	value := i.user.Token(i.ttl).Value
	i.issued = append(i.issued, value)
	return tokensource.Token{Value: value}, nil
}

func (i *issuer) count() int {
	i.mu.Lock()
	defer i.mu.Unlock()
	return len(i.issued)
}

// revokeAll reaches this process's proxies. It reaches the API server itself only in a Serial spec.
func (i *issuer) revokeAll() {
	i.mu.Lock()
	defer i.mu.Unlock()
	for _, value := range i.issued {
		cluster.RevokeToken(value)
	}
}

func configFor(src tokensource.Source, opts tokensource.Options, base *rest.Config) (*tokensource.Credentials, *rest.Config) {
	GinkgoHelper()
	creds, err := tokensource.New(src, opts)
	Expect(err).NotTo(HaveOccurred())
	cfg, err := creds.Config(base)
	Expect(err).NotTo(HaveOccurred())
	cfg.QPS = -1
	return creds, cfg
}

func connect(src tokensource.Source, opts tokensource.Options, base *rest.Config) (*tokensource.Credentials, kubernetes.Interface) {
	GinkgoHelper()
	creds, cfg := configFor(src, opts, base)
	return creds, kubernetes.NewForConfigOrDie(cfg)
}

func whoAmI(ctx context.Context, clients kubernetes.Interface) (string, error) {
	review, err := clients.AuthenticationV1().SelfSubjectReviews().Create(ctx, &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
	if err != nil {
		return "", err
	}
	return review.Status.UserInfo.Username, nil
}

func (w *world) create(ctx context.Context, clients kubernetes.Interface) error {
	object := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{GenerateName: "note-"}, Data: map[string]string{"text": "intact"}}
	_, err := clients.CoreV1().ConfigMaps(w.namespace).Create(ctx, object, metav1.CreateOptions{})
	return err
}

func (w *world) stored(ctx context.Context) []corev1.ConfigMap {
	GinkgoHelper()
	list, err := kubernetes.NewForConfigOrDie(cluster.Config()).CoreV1().ConfigMaps(w.namespace).List(ctx, metav1.ListOptions{})
	Expect(err).NotTo(HaveOccurred())
	return list.Items
}

// together runs n calls at once and returns their errors.
func together(n int, call func(i int) error) []error {
	errs := make([]error, n)
	var calls sync.WaitGroup
	for i := range n {
		calls.Go(func() { errs[i] = call(i) })
	}
	calls.Wait()
	return errs
}
