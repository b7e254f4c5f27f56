package scenarios

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenure-operator/tenure/internal/testing/rig"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
)

func namespaceReallyGoes(ctx context.Context, s *scene) error {
	replica, rotation, err := s.startRotating(ctx)
	if err != nil {
		return err
	}
	namespace, secret := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: s.namespace}}, rig.SecretOf(rotation)
	watches := tenuretest.Match{Verbs: []string{"watch"}, Path: "/namespaces/" + s.namespace + "/"}
	if err := errors.Join(s.Hold(ctx, secret), s.Client.Delete(ctx, namespace)); err != nil {
		return err
	}
	s.say("deleted the namespace; its controller starts after 5s")

	if err := steps(
		func() error { return waitForWork(ctx, replica, rig.Cleanup, rotation, 1) },
		func() error {
			return rig.WaitFor(ctx, "the namespace to report what holds it", func() (bool, error) {
				err := s.Get(ctx, namespace)
				return len(namespace.Status.Conditions) > 0, err
			})
		},
		func() error { return s.Get(ctx, rotation) },
	); err != nil {
		return err
	}
	if replica.Proxy.Open(watches) == 0 {
		return errors.New("the operator stopped watching a Terminating namespace")
	}
	s.say("it is Terminating, and the operator is still there, waiting for a slow Secret")

	if err := steps(
		func() error { return s.Release(ctx, secret) },
		func() error { return s.WaitUntilGone(ctx, rotation) },
	); err != nil {
		return err
	}
	s.say("the Secret went, and the operator removed its finalizer")

	if err := steps(
		func() error { return s.WaitUntilGone(ctx, namespace) },
		func() error {
			return rig.WaitFor(ctx, "the operator's watches to close", func() (bool, error) { return replica.Proxy.Open(watches) == 0, nil })
		},
	); err != nil {
		return err
	}
	s.say("the namespace is gone, and only then did the operator's watches on it close")
	return nil
}
