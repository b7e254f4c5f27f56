package nsselector_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"runtime/metrics"
	"testing"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/tenure-operator/tenure/pkg/tenuretest"
	"github.com/tenure-operator/tenure/test/bench/report"
)

// Memory and CPU are measured in a child process, whose heap has never been larger.

// taskVariable and kubeconfigVariable tell a child what to measure, and where.
const taskVariable, kubeconfigVariable = "TENURE_BENCH_TASK", "TENURE_BENCH_KUBECONFIG"

// childCommand runs the benchmark of that name again, with a task.
func childCommand[Task any](b *testing.B, s *site, benchmark string, task Task) *exec.Cmd {
	kubeconfig := filepath.Join(b.TempDir(), "kubeconfig")
	check(b, tenuretest.WriteKubeconfig(kubeconfig, s.Config()))
	text, err := json.Marshal(task)
	check(b, err)
	child := exec.CommandContext(b.Context(), os.Args[0], "-test.run=^$", "-test.bench=^"+benchmark+"$", "-test.benchtime=1x")
	child.Env, child.Stderr = append(os.Environ(), taskVariable+"="+string(text), kubeconfigVariable+"="+kubeconfig), os.Stderr
	return child
}

// childsTask returns a nil config unless this process is a child.
func childsTask[Task any](b *testing.B) (task Task, cfg *rest.Config) {
	text := os.Getenv(taskVariable)
	if text == "" {
		return task, nil
	}
	check(b, json.Unmarshal([]byte(text), &task))
	cfg, err := clientcmd.BuildConfigFromFlags("", os.Getenv(kubeconfigVariable))
	check(b, err)
	return task, cfg
}

func printResult[Result any](b *testing.B, result Result) {
	text, err := json.Marshal(result)
	check(b, err)
	fmt.Println(taskVariable, string(text))
}

func parseResult[Result any](b *testing.B, output []byte) (result Result) {
	_, text, found := bytes.Cut(output, []byte(taskVariable))
	if !found {
		b.Fatalf("the child printed no result: %s", output)
	}
	check(b, json.NewDecoder(bytes.NewReader(text)).Decode(&result))
	return result
}

// samplePeak follows the heap, garbage included, and the stacks. The function that it returns gives the highest sum.
func samplePeak() (stop func() float64) {
	samples := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"}}
	done, result := make(chan struct{}), make(chan uint64)
	go func() {
		for peak := uint64(0); ; {
			metrics.Read(samples)
			peak = max(peak, samples[0].Value.Uint64()+samples[1].Value.Uint64())
			select {
			case <-done:
				result <- peak
				return
			case <-time.After(5 * time.Millisecond):
			}
		}
	}()
	return func() float64 {
		close(done)
		return float64(<-result)
	}
}

// footprint is what an operator costs. CPU is in milliseconds, and memory in MiB.
type footprint struct{ Watches, Goroutines, CPU, Memory, Peak float64 }

// measureStart gives the footprint of the operator that start returns, which must be idle by then.
func measureStart(start func() *operator) footprint {
	memory, cpu, goroutines, peak := report.Memory(), report.CPU(), runtime.NumGoroutine(), samplePeak()
	o := start()
	result := footprint{CPU: report.Millis(report.CPU() - cpu), Peak: (peak() - memory) / mib}
	time.Sleep(time.Second)
	result.Watches, result.Goroutines = float64(o.allWatches.Load()), float64(runtime.NumGoroutine()-goroutines)
	result.Memory = (report.Memory() - memory) / mib
	runtime.KeepAlive(o)
	return result
}
