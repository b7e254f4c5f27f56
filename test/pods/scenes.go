package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/tenure-operator/tenure/internal/backoff"
)

const (
	rolledOut = "rollout status deployment/operator --timeout=3m"
	// A timer of one second that misses up to three runs. A crash adds the kubelet's restart.
	orderly, crash = 4 * time.Second, 6 * time.Second
	// Once the kubelet backs off, the Pod's shards wait for a lease duration.
	crashLoop = 20 * time.Second
)

type scene struct {
	title string
	act   func(context.Context) error
	// watchFor is how long after the act gaps still count.
	watchFor, limit time.Duration
}

func (c *cluster) scenes() []scene {
	change := func(line string) func(context.Context) error {
		return func(ctx context.Context) error { return c.do(ctx, line, rolledOut) }
	}
	// The kubelet restarts only the first crash of a Pod at once, so each kill gets a new one.
	return []scene{
		{"SIGKILL of the only replica", c.killLeader, 20 * time.Second, crash},
		{"A standby joins", change("scale deployment/operator --replicas=2"), 2 * time.Second, orderly},
		{"A rollout", change("rollout restart deployment/operator"), 10 * time.Second, orderly},
		{"SIGKILL of the leader, with a standby", c.killLeader, 20 * time.Second, crash},
		{"A rollout to shards", change(fmt.Sprint("set env deployment/operator --containers=manager SHARDS=", shardCount)), 20 * time.Second, orderly},
		{"A scale-out from 2 to 4", change("scale deployment/operator --replicas=4"), 20 * time.Second, orderly},
		{"A rollout with shards", change("rollout restart deployment/operator"), 20 * time.Second, orderly},
		{"SIGKILL of one of 4 sharded replicas", func(ctx context.Context) error { return c.killNth(ctx, 0, 0) }, 20 * time.Second, crash},
		{"A crash loop of another, for a minute", func(ctx context.Context) error { return c.killNth(ctx, 1, time.Minute) }, 20 * time.Second, crashLoop},
	}
}

func play(ctx context.Context, c *cluster, runs *runs) (failures error) {
	if err := c.do(ctx, rolledOut); err != nil {
		return err
	}
	if !backoff.Sleep(ctx, 10*time.Second) || runs.objects() < shardCount {
		return errors.Join(ctx.Err(), fmt.Errorf("only %d of %d Rotations run", runs.objects(), shardCount))
	}
	fmt.Println("The longest gap between two runs of any timer:")
	for _, s := range c.scenes() {
		runs.takeLongestGap()
		if err := s.act(ctx); err != nil {
			return err
		}
		if !backoff.Sleep(ctx, s.watchFor) {
			return ctx.Err()
		}
		gap := runs.takeLongestGap()
		fmt.Printf("  %5.1f s  %s\n", gap.Seconds(), s.title)
		if gap > s.limit {
			failures = errors.Join(failures, fmt.Errorf("%s: the gap is above %s", s.title, s.limit))
		}
	}
	return failures
}

func (c *cluster) kill(ctx context.Context, pod string) error {
	return c.do(ctx, "exec "+pod+" --container=killer -- busybox killall -KILL manager")
}

func (c *cluster) killLeader(ctx context.Context) error {
	holder, err := c.kubectl(ctx, "", "get", "lease/rotation.tenure.dev", "--output=jsonpath={.spec.holderIdentity}")
	if err != nil {
		return err
	}
	pod, _, _ := strings.Cut(holder, "_")
	return c.kill(ctx, pod)
}

// killNth kills the process of one Pod, and goes on trying every two seconds for some time.
func (c *cluster) killNth(ctx context.Context, n int, repeatFor time.Duration) error {
	names, err := c.kubectl(ctx, "", "get", "pods", "--output=name")
	pods := strings.Fields(names)
	if len(pods) <= n {
		return errors.Join(err, fmt.Errorf("the only Pods are %q", pods))
	}
	if err := c.kill(ctx, pods[n]); err != nil {
		return err
	}
	kills := 1
	for began := time.Now(); time.Since(began) < repeatFor && backoff.Sleep(ctx, 2*time.Second); {
		if c.kill(ctx, pods[n]) == nil { // it fails while the kubelet backs off
			kills++
		}
	}
	if repeatFor > 0 && kills < 3 {
		return fmt.Errorf("%s was killed only %d times", pods[n], kills)
	}
	return nil
}
