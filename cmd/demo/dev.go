package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/tenure-operator/tenure/internal/testing/rig"
)

const devGuide = `
The operator is running, and serves the namespaces "default" and "team-*". In another terminal:

  export KUBECONFIG=%s PATH=%s:%s:"$PATH"

  kubectl get rotations --watch
  kubectl get secret example -o jsonpath='{.data.current}' | base64 -d
  kubectl tenure run rotation/example --wait
  kubectl tenure pause rotation/example --for 1m
  kubectl tenure explain rotation/example
  kubectl patch rotation example --type merge -p '{"spec":{"suspend":true}}'
  kubectl create namespace team-a
  kubectl apply -n team-a -k %s
  kubectl delete namespace team-a
  kubectl get leases -n %s
  tail -f %s

Ctrl-C stops the cluster and removes it.
`

const fleetGuide = `
%d replicas share %d shards by object. After the export below, try:

  kubectl tenure shards -n %s
  kill %d    # the first replica hands over its shards
`

const devShards = 12

// startFleet starts the replicas, and waits until they share the work if there are several.
func startFleet(ctx context.Context, r *rig.Rig, count int) (replicas []*rig.Replica, err error) {
	for i := range count {
		opts := rig.ReplicaOptions{Name: "operator", Args: []string{"--namespaces=default,team-*", "--zap-encoder=console", "--zap-log-level=info"}}
		if count > 1 {
			opts.Name, opts.Args = fmt.Sprint("operator-", i+1), append(opts.Args, fmt.Sprint("--peering-shards=", devShards), "--peering-shard-by=object")
		}
		replica, err := r.StartReplica(opts)
		if err != nil {
			return nil, err
		}
		replicas = append(replicas, replica)
	}
	if count > 1 {
		fmt.Println("Waiting for the shares to even out")
		_, err = r.WaitForEvenShares(ctx, "rotation.tenure.dev", replicas...)
	}
	return replicas, err
}

// serve keeps the cluster running until ctx ends, or the last replica has.
func serve(ctx context.Context, r *rig.Rig, count int) error {
	root, err := rig.Root()
	if err != nil {
		return err
	}
	fmt.Println("Building the kubectl plugin")
	plugin := filepath.Join(r.Dir, "plugins", "kubectl-tenure")
	if err := rig.Build(ctx, plugin, "./cmd/kubectl-tenure"); err != nil {
		return err
	}
	replicas, err := startFleet(ctx, r, count)
	if err != nil {
		return err
	}
	replica := replicas[count-1]
	example := rig.Every("default", "example", 10*time.Second)
	if err := r.Client.Create(ctx, example); err != nil {
		return err
	}
	if err := r.WaitForRotations(ctx, example, 1); err != nil {
		return fmt.Errorf("%w\n%s", err, replica.Log.Tail())
	}
	if count > 1 {
		fmt.Printf(fleetGuide, count, devShards, rig.Namespace, replicas[0].PID())
	}
	fmt.Printf(devGuide, quote(r.Kubeconfig()), quote(filepath.Dir(r.Cluster.Kubectl())), quote(filepath.Dir(plugin)),
		quote(filepath.Join(root, "config", "samples")), rig.Namespace, quote(replica.Log.Path))

	for _, each := range replicas {
		select {
		case <-ctx.Done():
			fmt.Println("\nStopping")
			return nil
		case <-each.Exited():
		}
	}
	return errors.Join(fmt.Errorf("the operator exited; its log ends with:\n%s", replica.Log.Tail()), replica.ExitError())
}

// quote makes a path safe to paste into a shell.
func quote(path string) string { return "'" + strings.ReplaceAll(path, "'", `'\''`) + "'" }
