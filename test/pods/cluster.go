package main

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"text/template"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"

	"github.com/tenure-operator/tenure/internal/backoff"
	"github.com/tenure-operator/tenure/internal/shard"
)

const (
	shardCount = 12
	crd        = "customresourcedefinition/rotations.tenure.dev"
)

//go:embed operator.yaml
var operatorTemplate string

// cluster is the part of a cluster that the test makes. Its exported fields fill operatorTemplate.
type cluster struct {
	Namespace, Image, Busybox string

	program, context       string
	madeNamespace, madeCRD bool
}

func (c *cluster) command(ctx context.Context, args ...string) *exec.Cmd {
	return exec.CommandContext(ctx, c.program, append([]string{"--context=" + c.context, "--namespace=" + c.Namespace}, args...)...)
}

func (c *cluster) kubectl(ctx context.Context, input string, args ...string) (string, error) {
	var stderr strings.Builder
	cmd := c.command(ctx, args...)
	cmd.Stdin, cmd.Stderr = strings.NewReader(input), &stderr
	output, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("kubectl %s: %w\n%s", strings.Join(args, " "), err, stderr.String())
	}
	return strings.TrimSpace(string(output)), nil
}

// do runs each command line, up to the first that fails.
func (c *cluster) do(ctx context.Context, lines ...string) error {
	for _, line := range lines {
		if _, err := c.kubectl(ctx, "", strings.Fields(line)...); err != nil {
			return err
		}
	}
	return nil
}

func (c *cluster) createCRD(ctx context.Context) error {
	if err := c.do(ctx, "create --kustomize config/crd"); err != nil {
		return err
	}
	// kubectl does not wait, but fails, while a new CRD has no conditions yet.
	return retry.OnError(wait.Backoff{Duration: time.Second, Steps: 5}, func(error) bool { return ctx.Err() == nil }, func() error {
		return c.do(ctx, "wait --for=condition=Established "+crd)
	})
}

// setUp returns once the operator has been deployed, with a Rotation in each shard.
func (c *cluster) setUp(ctx context.Context) (*runs, error) {
	found, err := c.kubectl(ctx, "", "get", crd, "--ignore-not-found", "--output=name")
	if err != nil {
		return nil, err
	}
	if found == "" {
		c.madeCRD = true
		if err := c.createCRD(ctx); err != nil {
			return nil, err
		}
	}
	c.madeNamespace = true
	if err := c.do(ctx, "create namespace "+c.Namespace); err != nil {
		return nil, err
	}
	if _, err := c.kubectl(ctx, c.rotations(), "create", "--filename=-"); err != nil {
		return nil, err
	}
	runs, err := c.watchRuns(ctx)
	if err != nil {
		return nil, err
	}
	if backoff.Sleep(ctx, 3*time.Second) && runs.objects() > 0 {
		return nil, errors.New("another operator serves the new namespace, and would hide every gap; remove it first, as with `make undeploy`")
	}

	var operator strings.Builder
	if err := template.Must(template.New("").Parse(operatorTemplate)).Execute(&operator, c); err != nil {
		return nil, err
	}
	_, err = c.kubectl(ctx, operator.String(), "create", "--filename=-")
	return runs, err
}

func (c *cluster) rotations() string {
	const format = "{apiVersion: tenure.dev/v1alpha1, kind: Rotation, metadata: {name: %s}, spec: {interval: 1s}}"
	documents := make([]string, shardCount)
	for i := 0; slices.Contains(documents, ""); i++ {
		key := types.NamespacedName{Namespace: c.Namespace, Name: fmt.Sprint("password-", i)}
		documents[shard.Layout{Count: shardCount, By: shard.ByObject}.Of(key)] = fmt.Sprintf(format, key.Name)
	}
	return "---\n" + strings.Join(documents, "\n---\n")
}

// cleanUp removes the finalizers itself, since the operator may be in no state to.
func (c *cluster) cleanUp() (err error) {
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Minute)
	defer cancel()
	if c.madeNamespace {
		fmt.Println("Removing the namespace", c.Namespace)
		err = c.do(ctx, "delete deployment/operator --cascade=foreground --ignore-not-found")
		names, listErr := c.kubectl(ctx, "", "get", "rotations.tenure.dev", "--output=name")
		for name := range strings.FieldsSeq(names) {
			err = errors.Join(err, c.do(ctx, "patch "+name+` --type=merge --patch={"metadata":{"finalizers":null}}`))
		}
		err = errors.Join(err, listErr, c.do(ctx, "delete --ignore-not-found namespace/"+c.Namespace))
	}
	if c.madeCRD && err == nil {
		// Deleting the CRD would delete the Rotations that someone else has made meanwhile.
		var others string
		others, err = c.kubectl(ctx, "", "get", "rotations.tenure.dev", "--all-namespaces", "--output=name")
		if err == nil && others == "" {
			err = c.do(ctx, "delete "+crd)
		}
	}
	return err
}
