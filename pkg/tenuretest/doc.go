// Package tenuretest runs a real control plane for tests, and injects faults into it.
//
// A [Cluster] is envtest with the namespace and garbage-collector controllers, so namespaces
// really go and owner references really cascade. A [User] has only the permissions that it is granted,
// and tokens that expire in seconds. A [Proxy] stands between one client and the API server, and
// cuts, stalls, delays, fails and counts its requests, and makes its watches lag.
//
// Use [New] from a plain test or a Ginkgo BeforeSuite, and [Start] from TestMain.
//
// Each of etcd, kube-apiserver, kube-controller-manager and kubectl is taken from the folder that
// KUBEBUILDER_ASSETS names. What is not there is installed once, under "tenure" in the user's cache folder.
// Kubernetes comes from conda-forge if micromamba, mamba or conda is on the PATH, and otherwise from its
// release, whose servers are for Linux only. etcd is built with Go, also if KUBEBUILDER_ASSETS has one older
// than 3.5.13.
//
// The package needs a Unix system. It never reads a kubeconfig and ignores USE_EXISTING_CLUSTER, so it cannot
// touch a cluster that it did not start.
package tenuretest
