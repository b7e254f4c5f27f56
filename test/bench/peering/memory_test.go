package peering_test

import (
	"fmt"
	"strconv"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenure-operator/tenure/test/bench/report"
)

const wholeSecrets, strippedSecrets = "whole", "stripped"

// BenchmarkPeakMemory measures replicas that watch 98 MiB of Secrets. It needs Linux.
// It compares the peak resident memory of a start, a take-over and a gain of shards with a stock leader's.
func BenchmarkPeakMemory(b *testing.B) {
	const rounds = 5
	cluster := newCluster(b)
	shared := newArena(b, cluster, tenure)
	for i := range 400 {
		check(cluster.Client().Create(b.Context(), &corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{Namespace: shared.namespace, Name: strconv.Itoa(i)}, Data: map[string][]byte{"key": make([]byte, 250<<10)},
		}))
	}
	defer shared.keepWriting(cluster.Client())()

	table := report.New("Peering: peak resident memory with 98 MiB of Secrets, median of 5", "stock leader")
	for _, secrets := range []string{wholeSecrets, strippedSecrets} {
		var theirs, atStart, atTakeOver, withShards []float64
		for round := range rounds {
			election := func(kind, name string, args ...string) *arena {
				a := *shared
				a.kind, a.lock, a.args = kind, fmt.Sprint(name, secrets, round), append([]string{"--secrets=" + secrets}, args...)
				return &a
			}
			leader := election(stock, "stock").spawn(0)
			theirs = append(theirs, leader.peakOnceItWorks())
			leader.kill()

			first, second := election(tenure, "one").peaksAroundAStop()
			atStart, atTakeOver = append(atStart, first), append(atTakeOver, second)
			_, second = election(tenure, "sharded", "--peering-shards=8", "--peering-sharded=*").peaksAroundAStop()
			withShards = append(withShards, second)
		}
		stockPeak := report.Quantile(theirs, 0.5)
		table.Ratio(secrets+": at a start", "MiB", report.Quantile(atStart, 0.5), stockPeak, 1.2)
		table.Ratio(secrets+": at a take-over", "MiB", report.Quantile(atTakeOver, 0.5), stockPeak, 1.2)
		table.Ratio(secrets+": gaining shards", "MiB", report.Quantile(withShards, 0.5), stockPeak, 1.2)
	}
	table.Print()
}

// peaksAroundAStop returns the peak of a first replica, and that of a second which takes all of its work over.
func (a *arena) peaksAroundAStop() (first, second float64) {
	holder := a.spawn(0)
	first = holder.peakOnceItWorks()
	next := a.spawn(0)
	time.Sleep(settle)
	check(holder.Signal(syscall.SIGTERM))
	<-holder.exited
	defer next.kill()
	return first, next.peakOnceItWorks()
}

// peakOnceItWorks returns MiB.
func (r *replica) peakOnceItWorks() float64 {
	r.first("begin", time.Now())
	time.Sleep(settle)
	return must(report.PeakResident(r.Pid))
}
