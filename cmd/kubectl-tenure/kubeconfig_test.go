package main

import (
	"fmt"
	"os"
	"path/filepath"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/tenure-operator/tenure/pkg/peering"
)

var _ = Describe("A kubeconfig", func() {
	var (
		namespace, token string
		sh               shell
	)
	BeforeEach(func(ctx SpecContext) {
		namespace = must(cluster.NewNamespace(ctx, "login", nil))
		user := must(cluster.NewUser(ctx, "person", role("election-freezer", namespace), role("namespace-viewer", "")))
		token, sh = user.Token(time.Hour).Value, shellFor(user.Config())
	})
	write := func(name, text string) {
		GinkgoHelper()
		Expect(os.WriteFile(filepath.Join(sh.home, name), []byte(text), 0o700)).To(Succeed())
	}
	logInWith := func(user clientcmdapi.AuthInfo) {
		GinkgoHelper()
		path := filepath.Join(sh.home, "config")
		config := must(clientcmd.LoadFromFile(path))
		current := config.Contexts[config.CurrentContext]
		current.Namespace, config.AuthInfos[current.AuthInfo] = namespace, &user
		Expect(clientcmd.WriteToFile(*config, path)).To(Succeed())
	}
	// execPlugin runs the commands, and then prints the token.
	execPlugin := func(commands string) clientcmdapi.AuthInfo {
		const version = "client.authentication.k8s.io/v1"
		write("login", fmt.Sprintf("#!/bin/sh\n%s\necho '{\"apiVersion\":%q,\"kind\":\"ExecCredential\",\"status\":{\"token\":%q}}'\n", commands, version, token))
		return clientcmdapi.AuthInfo{Exec: &clientcmdapi.ExecConfig{APIVersion: version, Command: "./login", InteractiveMode: clientcmdapi.IfAvailableExecInteractiveMode}}
	}

	DescribeTable("works for every command", func(user func() clientcmdapi.AuthInfo) {
		logInWith(user())
		join(namespace, "only", 0, peering.StateActive)
		stdout, _ := sh.run(exitOK, "peers")
		Expect(stdout).To(MatchRegexp("only +Active"))
		sh.run(exitOK, "freeze", lease, "--for=1m")
		sh.run(exitOK, "resume", lease)
		sh.run(exitOK, "namespaces", namespace)
	},
		Entry("with the OIDC auth provider", func() clientcmdapi.AuthInfo {
			return clientcmdapi.AuthInfo{AuthProvider: &clientcmdapi.AuthProviderConfig{Name: "oidc", Config: map[string]string{
				"idp-issuer-url": cluster.Config().Host, "client-id": "kubectl", "id-token": token,
			}}}
		}),
		Entry("with an exec plugin at a relative path", func() clientcmdapi.AuthInfo { return execPlugin("") }),
		Entry("with a token file at a relative path", func() clientcmdapi.AuthInfo {
			write("token", token+"\r\n")
			return clientcmdapi.AuthInfo{TokenFile: "token"}
		}),
	)

	It("may have a login that takes longer than the request timeout, as one in a browser does", func() {
		logInWith(execPlugin("/bin/sleep 4"))
		sh.run(exitOK, "peers", "--request-timeout=3s")
	})

	It("whose login fails is not taken for a server that is down", func() {
		logInWith(execPlugin("echo 'the session has expired' >&2; exit 1"))
		_, stderr := finish(sh.start("peers"), exitDenied) // the login writes to the standard error of the process
		Expect(stderr).To(And(ContainSubstring("the session has expired"), ContainSubstring("Log in again"), Not(ContainSubstring("did not answer"))))
	})

	It("without the cluster's certificate authority is not taken for a server that is down", func() {
		cfg := cluster.Config()
		cfg.CAData = nil
		_, stderr := shellFor(cfg).run(exitFailure, "peers")
		Expect(stderr).To(ContainSubstring("Check certificate-authority-data"))
	})

	It("with an auth provider that Kubernetes has removed names the replacement", func() {
		logInWith(clientcmdapi.AuthInfo{AuthProvider: &clientcmdapi.AuthProviderConfig{Name: "gcp"}})
		_, stderr := sh.run(exitFailure, "peers")
		Expect(stderr).To(ContainSubstring("gke-gcloud-auth-plugin"))
	})
})
