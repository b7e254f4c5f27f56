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

  export KUBECONFIG=%s PATH=%s:"$PATH"

  kubectl get rotations --watch
  kubectl get secret example -o jsonpath='{.data.current}' | base64 -d
  kubectl patch rotation example --type merge -p '{"spec":{"suspend":true}}'
  kubectl create namespace team-a
  kubectl apply -n team-a -k %s
  kubectl delete namespace team-a
  kubectl get leases -n %s
  tail -f %s

Ctrl-C stops the cluster and removes it.
`

// serve keeps the cluster and one replica running until ctx ends.
func serve(ctx context.Context, r *rig.Rig) error {
	root, err := rig.Root()
	if err != nil {
		return err
	}
	replica, err := r.StartReplica(rig.ReplicaOptions{Name: "operator", Args: []string{"--namespaces=default,team-*", "--zap-encoder=console", "--zap-log-level=info"}})
	if err != nil {
		return err
	}
	example := rig.Every("default", "example", 10*time.Second)
	if err := r.Client.Create(ctx, example); err != nil {
		return err
	}
	if err := r.WaitForRotations(ctx, example, 1); err != nil {
		return fmt.Errorf("%w\n%s", err, replica.Log.Tail())
	}
	fmt.Printf(devGuide, quote(r.Kubeconfig()), quote(filepath.Dir(r.Cluster.Kubectl())), quote(filepath.Join(root, "config", "samples")),
		rig.Namespace, quote(replica.Log.Path))

	select {
	case <-ctx.Done():
		fmt.Println("\nStopping")
		return nil
	case <-replica.Exited():
		return errors.Join(fmt.Errorf("the operator exited; its log ends with:\n%s", replica.Log.Tail()), replica.ExitError())
	}
}

// quote makes a path safe to paste into a shell.
func quote(path string) string { return "'" + strings.ReplaceAll(path, "'", `'\''`) + "'" }
