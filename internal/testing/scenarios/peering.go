package scenarios

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"runtime"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/backoff"
	"github.com/tenure-operator/tenure/internal/testing/rig"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
)

func handOverWithExpiredToken(ctx context.Context, s *scene) error {
	low, rotation, err := s.startRotating(ctx)
	if err != nil {
		return err
	}
	high, err := s.startReplica("b", 2*time.Second, "--peering-priority=10")
	if err != nil {
		return err
	}
	if err := waitForWork(ctx, high, rig.Run, rotation); err != nil {
		return err
	}
	select {
	case <-low.Exited():
	case <-ctx.Done():
		return ctx.Err()
	}
	if !strings.Contains(low.Log.Text(), "has the higher priority 10") {
		return fmt.Errorf("replica a did not say why it exited:\n%s", low.Log.Tail())
	}
	s.say("replica b joined with priority 10; replica a finished its work, handed over and exited")
	restarted, err := s.startReplica("a-restarted", time.Hour)
	if err != nil {
		return err
	}

	// Without the Rotation's traffic, nothing but the shutdown makes b look for a new token.
	if err := s.Edit(ctx, rotation, func() { rotation.Spec.Interval.Duration = time.Hour }); err != nil {
		return err
	}
	last := high.Token.Pause()
	if !backoff.Sleep(ctx, time.Until(last.Expiry)) {
		return ctx.Err()
	}
	if err := s.expectRefused(ctx, last); err != nil {
		return err
	}
	s.say("b's token expired, and the API server refuses it")

	if err := high.Token.Resume(); err != nil {
		return err
	}
	stopping := time.Now()
	if err := high.Terminate(); err != nil {
		return fmt.Errorf("replica b did not exit cleanly: %w", err)
	}
	if err := s.expectNoLeaseOf(ctx, high); err != nil {
		return err
	}
	s.say("SIGTERM: b logged in again, gave up its Leases and exited after %s", time.Since(stopping).Round(time.Millisecond))

	if err := s.Edit(ctx, rotation, func() { rotation.Spec.Interval.Duration = interval }); err != nil {
		return err
	}
	if err := waitForWork(ctx, restarted, rig.Run, rotation); err != nil {
		return err
	}
	before, during, after := low.Log.Work(), high.Log.Work(), restarted.Log.Work()
	if !before[len(before)-1].Time.Before(during[0].Time) || !during[len(during)-1].Time.Before(after[0].Time) {
		return errors.New("the two replicas worked at the same time")
	}
	s.say("a, which was restarted as a standby, rotates again; their work never overlapped")
	return nil
}

func crashCostsASecond(ctx context.Context, s *scene) error {
	if runtime.GOOS != "linux" {
		s.say("skipped: only Linux gives proof that a process has ended")
		return nil
	}
	killed, rotation, err := s.startRotating(ctx)
	if err != nil {
		return err
	}
	crash := time.Now()
	killed.Kill()
	s.say("SIGKILL: its Lease has %s to run", 2*rig.Patience)
	restarted, err := s.startReplica("next", time.Hour)
	if err != nil {
		return err
	}
	if err := waitForWork(ctx, restarted, rig.Run, rotation); err != nil {
		return err
	}
	gap := restarted.Log.Work()[0].Time.Sub(crash).Round(time.Millisecond)
	s.say("the next process found proof of that in /dev/shm, released the Lease, and worked after %s", gap)
	return errors.Join(s.expectNoLeaseOf(ctx, killed), rig.CheckNoOverlap(rotation.UID, killed, restarted))
}

func (s *scene) expectRefused(ctx context.Context, token tenuretest.Token) error {
	cfg := s.User.Config()
	cfg.BearerToken = token.Value
	proxy, err := s.Cluster.NewProxy(cfg)
	if err != nil {
		return err
	}
	defer proxy.Close()
	c, err := client.New(proxy.Config(), client.Options{Mapper: s.Client.RESTMapper()})
	if err != nil {
		return err
	}
	err = c.List(ctx, &coordinationv1.LeaseList{}, client.InNamespace(rig.Namespace))
	if proxy.Answered(tenuretest.Match{}, http.StatusUnauthorized) == 0 {
		return errors.Join(errors.New("the API server did not refuse the expired token"), err)
	}
	return nil
}

func (s *scene) expectNoLeaseOf(ctx context.Context, replica *rig.Replica) error {
	var leases coordinationv1.LeaseList
	if err := s.Client.List(ctx, &leases, client.InNamespace(rig.Namespace)); err != nil {
		return err
	}
	for _, lease := range leases.Items {
		if strings.HasPrefix(ptr.Deref(lease.Spec.HolderIdentity, ""), replica.Name) {
			return fmt.Errorf("%s left its name in the Lease %s", replica.Name, lease.Name)
		}
	}
	return nil
}
