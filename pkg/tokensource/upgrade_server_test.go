package tokensource_test

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	legacystream "k8s.io/apimachinery/pkg/util/httpstream" //nolint:staticcheck // client-go's port-forward dialers return its types
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/client-go/tools/remotecommand"
	clientspdy "k8s.io/client-go/transport/spdy"
	"k8s.io/streaming/pkg/httpstream"
	"k8s.io/streaming/pkg/httpstream/spdy"

	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/tokensource"
)

const greeting = "hello from the pod"

// kubelet answers an exec or a port-forward with the greeting.
func kubelet(w http.ResponseWriter, req *http.Request) {
	if _, err := httpstream.Handshake(req, w, []string{"v4.channel.k8s.io", portforward.PortForwardProtocolV1Name}); err != nil {
		return
	}
	conn := spdy.NewResponseUpgrader().UpgradeResponse(w, req, func(stream httpstream.Stream, replied <-chan struct{}) error {
		go func() {
			<-replied
			if stream.Headers().Get(corev1.StreamType) != corev1.StreamTypeError {
				_, _ = io.WriteString(stream, greeting)
			}
			_ = stream.Close()
		}()
		return nil
	})
	if conn != nil {
		<-conn.CloseChan()
		_ = conn.Close()
	}
}

var _ = Describe("An upgrade whose token is refused", Serial, func() {
	var (
		source *issuer
		cfg    *rest.Config
		pod    func(subresource string) *rest.Request
	)
	BeforeEach(func(ctx context.Context) {
		w := newWorld(ctx,
			testkit.Rule(corev1.Resource("pods/exec"), "get", "create"),
			testkit.Rule(corev1.Resource("pods/portforward"), "get", "create"))
		server := httptest.NewTLSServer(http.HandlerFunc(kubelet))
		DeferCleanup(server.Close)
		node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: w.namespace}}
		node.Status.Addresses = []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: "127.0.0.1"}}
		node.Status.DaemonEndpoints.KubeletEndpoint.Port = int32(server.Listener.Addr().(*net.TCPAddr).Port)
		Expect(cluster.Client().Create(ctx, node)).To(Succeed())
		Expect(cluster.Client().Create(ctx, &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: w.namespace, Name: "app"},
			Spec:       corev1.PodSpec{NodeName: node.Name, Containers: []corev1.Container{{Name: "app", Image: "app"}}},
		})).To(Succeed())

		source = w.issuer(time.Hour)
		var creds *tokensource.Credentials
		creds, cfg = configFor(source, tokensource.Options{}, cluster.Config())
		Expect(creds.Token()).NotTo(BeNil())
		source.revokeAll()
		pod = func(subresource string) *rest.Request {
			return kubernetes.NewForConfigOrDie(cfg).CoreV1().RESTClient().Post().
				Namespace(w.namespace).Resource("pods").Name("app").SubResource(subresource)
		}
	})

	DescribeTable("runs a command",
		func(ctx context.Context, newExecutor func(*url.URL) (remotecommand.Executor, error)) {
			executor, err := newExecutor(pod("exec").Param("command", "greet").Param("stdout", "true").URL())
			Expect(err).NotTo(HaveOccurred())
			var out strings.Builder
			Expect(executor.StreamWithContext(ctx, remotecommand.StreamOptions{Stdout: &out})).To(Succeed())
			Expect(out.String()).To(Equal(greeting))
			Expect(source.count()).To(Equal(2))
		},
		Entry("over SPDY", func(u *url.URL) (remotecommand.Executor, error) {
			return remotecommand.NewSPDYExecutor(cfg, http.MethodPost, u)
		}),
		Entry("over a WebSocket", func(u *url.URL) (remotecommand.Executor, error) {
			return remotecommand.NewWebSocketExecutor(cfg, http.MethodGet, u.String())
		}),
	)

	DescribeTable("forwards a port",
		func(newDialer func(*url.URL) (legacystream.Dialer, error)) {
			dialer, err := newDialer(pod("portforward").URL())
			Expect(err).NotTo(HaveOccurred())
			conn, _, err := dialer.Dial(portforward.PortForwardProtocolV1Name)
			Expect(err).NotTo(HaveOccurred())
			DeferCleanup(conn.Close)
			stream, err := conn.CreateStream(http.Header{http.CanonicalHeaderKey(corev1.StreamType): {corev1.StreamTypeData}})
			Expect(err).NotTo(HaveOccurred())
			Expect(io.ReadAll(stream)).To(BeEquivalentTo(greeting))
			Expect(source.count()).To(Equal(2))
		},
		Entry("over SPDY", func(u *url.URL) (legacystream.Dialer, error) {
			transport, upgrader, err := clientspdy.RoundTripperFor(cfg)
			return clientspdy.NewDialer(upgrader, &http.Client{Transport: transport}, http.MethodPost, u), err
		}),
		Entry("over a WebSocket", func(u *url.URL) (legacystream.Dialer, error) {
			return portforward.NewSPDYOverWebsocketDialer(u, cfg)
		}),
	)
})
