package nsselector_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr/funcr"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	logf "sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/tenure-operator/tenure/internal/testing/memapi"
	"github.com/tenure-operator/tenure/pkg/nsselector"
)

var (
	oneKind    = []client.Object{&corev1.Pod{}}
	threeKinds = []client.Object{&corev1.Pod{}, &corev1.Secret{}, &corev1.Service{}}
	errRefused = apierrors.NewForbidden(corev1.Resource("pods"), "", errors.New("no"))
)

// simulation is a Selector on a server in memory, in synthetic time.
type simulation struct {
	*WithT
	*nsselector.Selector
	server *memapi.Server
	cache  cache.Cache
	logs   journal
	heard  events
	// mode is for options that name none, and transport leads to the server.
	mode      nsselector.WatchMode
	transport http.RoundTripper
	hasHome   bool

	t       *testing.T
	ctx     context.Context
	running sync.WaitGroup
}

func team(n int) string { return fmt.Sprint("team-", n) }

func object(namespace, name string, labels ...string) memapi.Object {
	obj := memapi.Object{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: map[string]string{}}}
	for _, label := range labels {
		key, value, _ := strings.Cut(label, "=")
		obj.Labels[key] = value
	}
	return obj
}

// simulate runs a test with that many team namespaces.
func simulate(t *testing.T, teams int, test func(*simulation)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		s := &simulation{WithT: NewWithT(t), server: memapi.New(), t: t}
		s.transport = s.server
		for n := range teams {
			s.server.Put("namespaces", object("", team(n)))
		}
		running, stop := context.WithCancel(logf.IntoContext(t.Context(), funcr.New(func(_, args string) { s.logs.add(args) }, funcr.Options{})))
		s.ctx = running
		defer func() {
			stop()
			s.running.Wait()
			time.Sleep(time.Minute) // Interceptors may be asleep.
		}()
		test(s)
	})
}

// simulateBothModes is simulate with each namespace's own watches, and then with shared ones.
func simulateBothModes(t *testing.T, teams int, test func(*simulation)) {
	t.Helper()
	simulate(t, teams, test)
	t.Run("shared", func(t *testing.T) {
		simulate(t, teams, func(s *simulation) {
			s.mode = nsselector.WatchShared
			test(s)
		})
	})
}

// Add runs a leader's Runnable at once.
func (s *simulation) Add(runnable manager.Runnable) error {
	s.running.Go(func() { s.Expect(runnable.Start(s.ctx)).To(Succeed()) })
	return nil
}

// start returns once the cache has synced. With no selection it selects the teams.
func (s *simulation) start(opts nsselector.Options, kinds ...client.Object) {
	s.t.Helper()
	if opts.Patterns == nil && opts.Labels == nil {
		opts.Patterns = []string{"team-*"}
	}
	opts.Watch = cmp.Or(opts.Watch, s.mode)
	cfg := s.server.Config()
	cfg.Transport = roundTripFunc(func(r *http.Request) (*http.Response, error) {
		if strings.HasSuffix(r.URL.Path, "/selfsubjectreviews") && !s.hasHome { // With no home there is no record to add to the counts.
			return &http.Response{StatusCode: http.StatusNotFound, Body: http.NoBody}, nil
		}
		return s.transport.RoundTrip(r)
	})
	var err error
	s.Selector, err = nsselector.New(opts)
	s.Expect(err).NotTo(HaveOccurred())
	s.cache, err = s.NewCache(cfg, cache.Options{Mapper: memapi.Mapper()})
	s.Expect(err).NotTo(HaveOccurred())
	for _, kind := range kinds {
		informer, err := s.cache.GetInformer(s.ctx, kind)
		s.Expect(err).NotTo(HaveOccurred())
		s.Expect(informer.AddEventHandler(&s.heard)).Error().NotTo(HaveOccurred())
	}
	s.Expect(s.SetupWithManager(s)).To(Succeed())
	s.Expect(s.Add(s.cache)).To(Succeed())
	s.Expect(s.cache.WaitForCacheSync(s.ctx)).To(BeTrue())
}

// pass lets that much time go by.
func (*simulation) pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// failInTeams passes the requests in a namespace to before.
func (s *simulation) failInTeams(before func(memapi.Request) error) {
	s.server.Intercept(func(r memapi.Request, _ *http.Request) error {
		if r.Namespace == "" {
			return nil
		}
		return before(r)
	})
}

func (s *simulation) count(state nsselector.State) (count int) {
	for _, status := range s.Status().Namespaces {
		if status.State == state {
			count++
		}
	}
	return count
}

// requestsDuring counts the lists and watches of that long.
func (s *simulation) requestsDuring(d time.Duration) int {
	before := s.server.Count("list", "watch")
	s.pass(d)
	return s.server.Count("list", "watch") - before
}

func (s *simulation) logged(text string) (count int) {
	synctest.Wait()
	for _, line := range s.logs.all() {
		if strings.Contains(line, text) {
			count++
		}
	}
	return count
}

// pods returns the names of the cached Pods.
func (s *simulation) pods(opts ...client.ListOption) (names []string, err error) {
	var pods corev1.PodList
	err = s.cache.List(s.ctx, &pods, opts...)
	for _, pod := range pods.Items {
		names = append(names, pod.Name)
	}
	return names, err
}
