package kubebuilder_test

import (
	"context"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"sync/atomic"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// addConversionWebhook does what kubebuilder create webhook --conversion does.
func (p *project) addConversionWebhook() {
	GinkgoHelper()
	const imports, builder = "// +kubebuilder:scaffold:imports", "// +kubebuilder:scaffold:builder"
	p.overlay("conversion")
	p.edit(p.main, imports, `webhookv2 "example.com/`+p.name+"/internal/webhook/v2\"\n"+imports)
	p.edit(p.main, builder, "utilruntime.Must(webhookv2.SetupWidgetWebhookWithManager(mgr))\n"+builder)
}

// webhookService stands in for the Service between the API server and a replica's webhooks.
type webhookService struct {
	// flags make a replica listen where the service sends to.
	flags []string
	// hasEndpoint is for the test to set once the replica is ready.
	hasEndpoint atomic.Bool
}

// newWebhookService makes the API server convert the project's Widgets through it.
func (p *project) newWebhookService(ctx context.Context) *webhookService {
	GinkgoHelper()
	free, err := net.Listen("tcp", "127.0.0.1:0")
	Expect(err).NotTo(HaveOccurred())
	defer func() { Expect(free.Close()).To(Succeed()) }()
	certs := GinkgoT().TempDir()
	service := &webhookService{flags: []string{fmt.Sprint("--webhook-port=", free.Addr().(*net.TCPAddr).Port), "--webhook-cert-path", certs}}

	toReplica := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "https", Host: free.Addr().String()})
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if !service.hasEndpoint.Load() {
			http.Error(w, "no endpoints available", http.StatusServiceUnavailable)
			return
		}
		toReplica.ServeHTTP(w, req)
	}))
	DeferCleanup(server.Close)
	toReplica.Transport = server.Client().Transport
	toReplica.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, err error) {
		http.Error(w, err.Error(), http.StatusBadGateway)
	}

	key, err := x509.MarshalPKCS8PrivateKey(server.TLS.Certificates[0].PrivateKey)
	Expect(err).NotTo(HaveOccurred())
	certificate := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	Expect(os.WriteFile(filepath.Join(certs, "tls.crt"), certificate, 0o600)).To(Succeed())
	Expect(os.WriteFile(filepath.Join(certs, "tls.key"), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}), 0o600)).To(Succeed())

	crd := &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": map[string]any{"name": "widgets." + p.group()},
	}}
	patch := fmt.Appendf(nil, `{"spec": {"conversion": {"strategy": "Webhook", "webhook": {"conversionReviewVersions": ["v1"], "clientConfig": {"url": %q, "caBundle": %q}}}}}`,
		server.URL+"/convert", base64.StdEncoding.EncodeToString(certificate))
	Expect(cluster.Client().Patch(ctx, crd, client.RawPatch(types.MergePatchType, patch))).To(Succeed())
	return service
}
