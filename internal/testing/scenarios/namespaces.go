package scenarios

import (
	"context"
	"errors"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenure-operator/tenure/api/v1alpha1"
	"github.com/tenure-operator/tenure/internal/testing/rig"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
)

func namespaceReallyGoes(ctx context.Context, s *scene) error {
	replica, rotation, err := s.startRotating(ctx)
	if err != nil {
		return err
	}
	watches := tenuretest.Match{Verbs: []string{"watch"}, Path: "/namespaces/" + s.namespace + "/"}
	return s.deleteNamespace(ctx, replica, rotation, func() bool { return replica.Proxy.Open(watches) > 0 })
}

func namespaceReallyGoesWithSharedWatches(ctx context.Context, s *scene) error {
	replica, rotation, err := s.startRotating(ctx, "--namespace-watch=shared")
	if err != nil {
		return err
	}
	err = s.deleteNamespace(ctx, replica, rotation, func() bool { return !strings.Contains(replica.Log.Text(), `"state":"Dropped"`) })
	if err == nil && replica.Proxy.Count(tenuretest.Match{Verbs: []string{"watch"}, Path: "/namespaces/" + s.namespace + "/rotations"}) > 0 {
		return errors.New("the namespace had a watch of its own")
	}
	return err
}

func (s *scene) deleteNamespace(ctx context.Context, replica *rig.Replica, rotation *v1alpha1.Rotation, isWatched func() bool) error {
	namespace, secret := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: s.namespace}}, rig.SecretOf(rotation)
	if err := errors.Join(s.Hold(ctx, secret), s.Client.Delete(ctx, namespace)); err != nil {
		return err
	}
	s.say("deleted the namespace; its controller starts after 5s")

	if err := steps(
		func() error { return waitForWork(ctx, replica, rig.Cleanup, rotation) },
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
	if !isWatched() {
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
			return rig.WaitFor(ctx, "the operator's watches to close", func() (bool, error) { return !isWatched(), nil })
		},
	); err != nil {
		return err
	}
	s.say("the namespace is gone, and only then did the operator's watches on it close")
	return nil
}
