package await_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/pkg/await"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
)

func ExampleNew() {
	mgr, err := ctrl.NewManager(ctrl.GetConfigOrDie(), ctrl.Options{})
	if err != nil {
		panic(err)
	}
	waiter, err := await.New(mgr) // its waits end when mgr stops
	if err != nil {
		panic(err)
	}

	migrate := func(ctx context.Context, job *batchv1.Job) error {
		if err := mgr.GetClient().Create(ctx, job); err != nil {
			return err
		}
		ctx, cancel := context.WithTimeout(ctx, 6*time.Hour)
		defer cancel()
		return await.Until(ctx, waiter, job, await.JobFinished(job))
	}
	_ = migrate // call it from a timer, a daemon or a reconciler
}

// This example runs against a local control plane.
func Example() {
	ctx := context.Background()
	cluster, err := tenuretest.Start(ctx, tenuretest.Options{})
	if err != nil {
		panic(err)
	}
	defer func() { _ = cluster.Stop() }()
	cfg, c := cluster.Config(), cluster.Client()

	waiter, err := await.NewForConfig(cfg, nil)
	if err != nil {
		panic(err)
	}
	defer waiter.Close()

	name := metav1.ObjectMeta{Namespace: "default", Name: "handshake"}
	created := make(chan error, 1)
	go func() {
		created <- c.Create(ctx, &corev1.ConfigMap{ObjectMeta: name, Data: map[string]string{"answer": "42"}})
	}()

	handshake := &corev1.ConfigMap{ObjectMeta: name}
	err = await.Until(ctx, waiter, handshake, func(m *corev1.ConfigMap) (bool, error) {
		return m.Data["answer"] != "", nil
	})
	fmt.Println(handshake.Data["answer"], errors.Join(err, <-created))

	fmt.Println(c.Delete(ctx, handshake), await.Deleted(ctx, waiter, handshake))
	// Output:
	// 42 <nil>
	// <nil> <nil>
}

func ExampleUntilAll() {
	ctx := context.Background()
	waiter, err := await.NewForConfig(ctrl.GetConfigOrDie(), nil)
	if err != nil {
		panic(err)
	}
	defer waiter.Close()

	var pods corev1.PodList
	ready := await.HasCondition(&corev1.Pod{}, "Ready", metav1.ConditionTrue)
	err = await.UntilAll(ctx, waiter, &pods, await.AtLeast(3), ready,
		client.InNamespace("shop"), client.MatchingLabels{"app": "db"})
	fmt.Println(len(pods.Items), err)
}

func ExampleAllDeleted() {
	ctx := context.Background()
	waiter, err := await.NewForConfig(ctrl.GetConfigOrDie(), nil)
	if err != nil {
		panic(err)
	}
	defer waiter.Close()

	err = await.AllDeleted(ctx, waiter, &corev1.PodList{}, await.AllowEmpty,
		client.InNamespace("shop"), client.MatchingLabels{"app": "db"})
	fmt.Println(err)
}

func ExampleWaiter_With() {
	ctx := context.Background()
	waiter, err := await.NewForConfig(ctrl.GetConfigOrDie(), nil)
	if err != nil {
		panic(err)
	}
	defer waiter.Close()
	web := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web"}}

	verbose := waiter.With(await.Options{Progress: func(step await.Progress) {
		switch step.Type {
		case await.ProgressSeen:
			fmt.Println("available:", step.Object.(*appsv1.Deployment).Status.AvailableReplicas)
		case await.ProgressReconnecting:
			fmt.Println("retrying in", step.Delay, "after", step.Err)
		}
	}})
	err = await.Until(ctx, verbose, web, await.DeploymentRolledOut(web))
	fmt.Println(err)
}

func ExampleJobFinished() {
	job := &batchv1.Job{Status: batchv1.JobStatus{Conditions: []batchv1.JobCondition{
		{Type: batchv1.JobFailed, Status: corev1.ConditionTrue, Reason: "BackoffLimitExceeded"},
	}}}
	_, err := await.JobFinished(job)(job)
	fmt.Println(errors.Is(err, await.ErrFailed), err)
	// Output: true the object failed: BackoffLimitExceeded
}
