package tenuretest

import (
	"context"
	"errors"
	"fmt"
	"os/exec"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
)

// controllers is a running kube-controller-manager.
type controllers struct {
	stop func()
}

// startControllers returns once the API server is ready and the controllers are seen to work.
func (c *Cluster) startControllers(ctx context.Context) error {
	if err := poll(ctx, func(ctx context.Context) error {
		return c.clientset.Discovery().RESTClient().Get().AbsPath("/readyz").Do(ctx).Error()
	}); err != nil {
		return fmt.Errorf("the API server is not ready: %w", err)
	}

	kubeconfig := c.sandbox.path("admin.kubeconfig")
	if err := WriteKubeconfig(kubeconfig, c.admin); err != nil {
		return err
	}
	launcher, err := c.sandbox.launcher(controllerManager, c.programs.ControllerManager)
	if err != nil {
		return err
	}
	cmd := exec.Command(launcher, "--kubeconfig="+kubeconfig, "--controllers=namespace,garbagecollector,clusterrole-aggregation",
		"--leader-elect=false", "--secure-port=0", "--kube-api-qps=200", "--kube-api-burst=400")
	if err := cmd.Start(); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	exited := make(chan struct{})
	go func() {
		_ = cmd.Wait()
		c.sandbox.forget(controllerManager)
		cancel()
		close(exited)
	}()
	stop := func() {
		_ = cmd.Process.Kill()
		<-exited
	}

	if err := c.awaitGarbageCollection(ctx); err != nil {
		stop()
		return fmt.Errorf("the controller manager does not work: %w%s", err, c.sandbox.lastWords(controllerManager))
	}
	c.controllers = &controllers{stop: stop}
	return nil
}

// awaitGarbageCollection stands in for a health endpoint, which would need a port and a certificate.
func (c *Cluster) awaitGarbageCollection(ctx context.Context) error {
	configMaps := c.clientset.CoreV1().ConfigMaps(metav1.NamespaceSystem)
	orphan, err := configMaps.Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{
		GenerateName:    "tenuretest-orphan-",
		OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "ConfigMap", Name: "tenuretest-absent", UID: uuid.NewUUID()}},
	}}, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	return poll(ctx, func(ctx context.Context) error {
		if _, err := configMaps.Get(ctx, orphan.Name, metav1.GetOptions{}); !apierrors.IsNotFound(err) {
			return errors.Join(errors.New("an orphan was not collected"), err)
		}
		return nil
	})
}
