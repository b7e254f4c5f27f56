package deploy_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gexec"
	appsv1 "k8s.io/api/apps/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/rest"

	"github.com/tenure-operator/tenure/pkg/tenuretest"
)

// pod is a Deployment's container as a process. There is no kubelet, so this does its part: it
// expands the variables and projects the token, and moves ports to loopback and mounts to a folder.
type pod struct {
	*gexec.Session
	container corev1.Container
	proxy     *tenuretest.Proxy
	addresses map[string]string
}

func startPod(ctx context.Context, deployment *appsv1.Deployment, extraArgs ...string) *pod {
	GinkgoHelper()
	spec, dir := deployment.Spec.Template.Spec, GinkgoT().TempDir()
	// The kubeconfig has no credential, so the projected token is the only way in.
	proxy := must(world.Cluster.NewProxy(rest.AnonymousClientConfig(world.Cluster.Config())))
	DeferCleanup(proxy.Close)
	kubeconfig := filepath.Join(dir, "kubeconfig")
	Expect(tenuretest.WriteKubeconfig(kubeconfig, proxy.Config())).To(Succeed())
	p := &pod{container: spec.Containers[0], proxy: proxy, addresses: map[string]string{}}

	var replacements []string
	fields := map[string]string{"metadata.namespace": deployment.Namespace, "spec.serviceAccountName": spec.ServiceAccountName}
	for _, env := range p.container.Env {
		replacements = append(replacements, "$("+env.Name+")", fields[env.ValueFrom.FieldRef.FieldPath])
	}
	for _, mount := range p.container.VolumeMounts {
		var volume corev1.Volume
		Expect(spec.Volumes).To(ContainElement(HaveField("Name", mount.Name), &volume))
		projectToken(ctx, deployment, volume.Projected.Sources[0].ServiceAccountToken, dir)
		replacements = append(replacements, mount.MountPath, dir)
	}
	for _, arg := range p.container.Args {
		if _, port, binds := strings.Cut(arg, "-bind-address=:"); binds {
			p.addresses[port] = freeAddress()
			replacements = append(replacements, "=:"+port, "="+p.addresses[port])
		}
	}

	cmd := exec.Command(operator, extraArgs...)
	for _, arg := range p.container.Args {
		cmd.Args = append(cmd.Args, strings.NewReplacer(replacements...).Replace(arg))
	}
	cmd.Env = []string{"KUBECONFIG=" + kubeconfig, "GORACE=halt_on_error=1 atexit_sleep_ms=0"}
	p.Session = must(gexec.Start(cmd, GinkgoWriter, GinkgoWriter))
	DeferCleanup(func() {
		defer func() { <-p.Kill().Exited }()
		Eventually(p.Terminate(), time.Duration(*spec.TerminationGracePeriodSeconds)*time.Second).Should(gexec.Exit(0))
	})
	Eventually(p.probe).WithArguments(p.container.ReadinessProbe).Should(Equal("ok"))
	return p
}

func projectToken(ctx context.Context, deployment *appsv1.Deployment, source *corev1.ServiceAccountTokenProjection, dir string) {
	GinkgoHelper()
	account := must(get(ctx, deployment.Namespace, deployment.Spec.Template.Spec.ServiceAccountName, &corev1.ServiceAccount{}))
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{
		Audiences: strings.Fields(source.Audience), ExpirationSeconds: source.ExpirationSeconds,
	}}
	Expect(world.Client.SubResource("token").Create(ctx, account, request)).To(Succeed())
	Expect(os.WriteFile(filepath.Join(dir, source.Path), []byte(request.Status.Token), 0o600)).To(Succeed())
}

func freeAddress() string {
	GinkgoHelper()
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	Expect(listener.Close()).To(Succeed())
	return listener.Addr().String()
}

func (p *pod) probe(probe *corev1.Probe) (string, error) {
	return p.fetch(probe.HTTPGet.Port, probe.HTTPGet.Path)
}

// fetch reads from a port of the container, given by its name or number.
func (p *pod) fetch(port intstr.IntOrString, path string) (string, error) {
	number := port.String()
	for _, named := range p.container.Ports {
		if named.Name == port.StrVal {
			number = strconv.Itoa(int(named.ContainerPort))
		}
	}
	address, bound := p.addresses[number]
	if !bound {
		return "", StopTrying("no argument binds port " + number)
	}
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: time.Minute}
	response, err := client.Get("http://" + address + path)
	if err != nil {
		return "", err
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		return "", fmt.Errorf("%s: %s", response.Status, body)
	}
	return string(body), err
}
