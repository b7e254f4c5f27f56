// Package suite sets up a Ginkgo suite whose specs run in parallel on one control plane.
// `make test` runs every package whose tests import it with several processes.
//
// A spec that stops the API server, compacts etcd or depends on cluster-wide state must be Serial. So must
// one whose revoked token the API server itself, and not a proxy, has to refuse.
package suite

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	"go.uber.org/goleak"
	"golang.org/x/sys/unix"

	"github.com/tenure-operator/tenure/internal/controlplane"
	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
)

// Main is [testkit.VerifyNoLeaks] for a parallel suite. specs names the test that calls RunSpecs.
// The package's other tests run only in the last process, since the first starts the cluster.
func Main(m *testing.M, specs string, except ...goleak.Option) {
	flag.Parse()
	config, _ := ginkgo.GinkgoConfiguration()
	if config.ParallelProcess != config.ParallelTotal {
		check(flag.Set("test.run", "^"+specs+"$"))
	} else if testkit.RaceFlag() == "-race=true" {
		check(flag.Set("test.cpu", "1")) // for the tests in synctest bubbles: see hack/test.sh
	}
	if config.ParallelProcess > 1 {
		// The API server outlives this process, so idle connections to it are still open. In the first
		// process the server's end has closed them.
		except = append(except,
			goleak.IgnoreAnyFunction("golang.org/x/net/http2.(*ClientConn).readLoop"),
			goleak.IgnoreAnyFunction("net/http.(*persistConn).readLoop"),
			goleak.IgnoreAnyFunction("net/http.(*persistConn).writeLoop"))
	}
	tests := settling{m, slices.Concat(except, testkit.IgnoreGinkgo(), testkit.IgnoreBlockedPriorityQueue())}
	if dir := os.Getenv("TENURE_TEST_OUTPUT"); dir != "" && config.ParallelTotal > 1 {
		except = append(except, keepOutputOfFailure(filepath.Join(dir, fmt.Sprint(specs, "-", config.ParallelProcess))))
	}
	testkit.VerifyNoLeaks(tests, except...)
}

// settling gives goroutines time to reach their own timeouts before the check for leaks. In a parallel
// run any spec may be a process's last, whereas in a serial one the later specs give it that time.
type settling struct {
	*testing.M
	except []goleak.Option
}

func (s settling) Run() int {
	code := s.M.Run()
	for end := time.Now().Add(15 * time.Second); code == 0 && time.Now().Before(end) && goleak.Find(s.except...) != nil; {
		time.Sleep(100 * time.Millisecond)
	}
	return code
}

// keepOutputOfFailure sends the process's output to a file that stays only if it fails. Ginkgo shows
// nothing but its specs, and so would hide a leak or the failure of a plain test.
func keepOutputOfFailure(path string) goleak.Option {
	file, err := os.Create(path)
	check(err)
	check(unix.Dup2(int(file.Fd()), unix.Stdout))
	check(unix.Dup2(int(file.Fd()), unix.Stderr))
	check(file.Close())
	return goleak.Cleanup(func(exitCode int) {
		if exitCode == 0 {
			check(os.Remove(path))
		}
		os.Exit(exitCode)
	})
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// BeforeSuite starts a cluster in the first process, and passes it to setUp in every process.
func BeforeSuite(opts tenuretest.Options, setUp func(context.Context, *tenuretest.Cluster)) bool {
	var cluster *tenuretest.Cluster
	start := func(ctx context.Context, plane *controlplane.Shared) {
		var err error
		cluster, err = tenuretest.Start(controlplane.WithShared(ctx, plane), opts)
		gomega.Expect(err).To(gomega.Succeed())
		ginkgo.DeferCleanup(cluster.Stop)
	}
	return ginkgo.SynchronizedBeforeSuite(func(ctx context.Context) []byte {
		var plane controlplane.Shared
		start(ctx, &plane)
		encoded, err := json.Marshal(plane)
		gomega.Expect(err).To(gomega.Succeed())
		return encoded
	}, func(ctx context.Context, encoded []byte) {
		if cluster == nil {
			var plane controlplane.Shared
			gomega.Expect(json.Unmarshal(encoded, &plane)).To(gomega.Succeed())
			start(ctx, &plane)
		}
		setUp(ctx, cluster)
	})
}
