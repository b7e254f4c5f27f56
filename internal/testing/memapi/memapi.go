// Package memapi is an API server in memory, for tests that need thousands of namespaces, synthetic
// time or a restore of etcd. It is an http.RoundTripper, and opens no socket.
//
// It serves lists, watches, gets, creates, updates and deletes of a few kinds. As on a real server, a watch
// from before a restart gets a 410, and one from a version of the future is accepted and stays silent.
package memapi

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"

	authenticationv1 "k8s.io/api/authentication/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
)

var kinds = map[string]schema.GroupVersionKind{
	"namespaces":   corev1.SchemeGroupVersion.WithKind("Namespace"),
	"configmaps":   corev1.SchemeGroupVersion.WithKind("ConfigMap"),
	"secrets":      corev1.SchemeGroupVersion.WithKind("Secret"),
	"pods":         corev1.SchemeGroupVersion.WithKind("Pod"),
	"leases":       coordinationv1.SchemeGroupVersion.WithKind("Lease"),
	"services":     corev1.SchemeGroupVersion.WithKind("Service"),
	"rolebindings": rbacv1.SchemeGroupVersion.WithKind("RoleBinding"),
}

// Account is the ServiceAccount of every client.
var Account = types.NamespacedName{Namespace: "operators", Name: "operator"}

// Object is all that is stored of an object.
type Object struct {
	metav1.TypeMeta
	metav1.ObjectMeta `json:"metadata"`
	Data              map[string]string `json:"data,omitempty"`
}

// Request is what a request asks for.
type Request struct {
	// Verb is list, watch, get, create, update or delete.
	Verb                      string
	Resource, Namespace, Name string

	metadataOnly bool
	selector     labels.Selector
}

type scope struct{ resource, namespace string }

type event struct {
	scope
	version int
	kind    string
	object  Object
}

// Server is safe for concurrent use.
type Server struct {
	mu               sync.Mutex
	version, startAt int
	history          []event
	objects          map[scope]map[string]Object
	watches          map[scope]map[*stream]struct{}
	openInNamespaces int
	intercept        func(Request, *http.Request) error
	counts           map[string]int
}

// New returns a server with no objects.
func New() *Server {
	return &Server{version: 1, objects: map[scope]map[string]Object{}, watches: map[scope]map[*stream]struct{}{}, counts: map[string]int{}}
}

// Config returns a config that leads to the server.
func (s *Server) Config() *rest.Config {
	return &rest.Config{Host: "http://memapi.invalid", Transport: s, QPS: -1, ContentConfig: rest.ContentConfig{ContentType: "application/json"}}
}

// Mapper knows the kinds that a Server serves.
func Mapper() meta.RESTMapper {
	mapper := meta.NewDefaultRESTMapper(nil)
	for resource, gvk := range kinds {
		mapper.Add(gvk, meta.RESTScopeNamespace)
		if resource == "namespaces" {
			mapper.Add(gvk, meta.RESTScopeRoot)
		}
	}
	return mapper
}

// Intercept has each later request passed to before, which may wait. If that returns an API error
// it is the reply, and any other error breaks the connection.
func (s *Server) Intercept(before func(Request, *http.Request) error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.intercept = before
}

// Count returns the requests so far with any of these verbs.
func (s *Server) Count(verbs ...string) (count int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, verb := range verbs {
		count += s.counts[verb]
	}
	return count
}

// Put creates or replaces an object.
func (s *Server) Put(resource string, object Object) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.putLocked(resource, object)
}

// Get returns the zero Object if there is none.
func (s *Server) Get(resource, namespace, name string) Object {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.objects[scope{resource, namespace}][name]
}

// Delete removes an object at once.
func (s *Server) Delete(resource, namespace, name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.deleteLocked(scope{resource, namespace}, name)
}

func (s *Server) deleteLocked(where scope, name string) {
	s.publishLocked(where, "DELETED", s.objects[where][name])
	delete(s.objects[where], name)
}

func (s *Server) putLocked(resource string, object Object) Object {
	where, kind := scope{resource, object.Namespace}, "MODIFIED"
	object.UID = s.objects[where][object.Name].UID
	if object.UID == "" {
		object.UID, kind = types.UID(fmt.Sprintf("%036d", len(s.history))), "ADDED"
	}
	if s.objects[where] == nil {
		s.objects[where] = map[string]Object{}
	}
	s.objects[where][object.Name] = s.publishLocked(where, kind, object)
	return s.objects[where][object.Name]
}

func (s *Server) publishLocked(where scope, kind string, object Object) Object {
	s.version++
	object.ResourceVersion = strconv.Itoa(s.version)
	e := event{where, s.version, kind, object}
	s.history = append(s.history, e)
	for _, watched := range slices.Compact([]scope{where, {resource: where.resource}}) {
		for w := range s.watches[watched] {
			w.send(e)
		}
	}
	return object
}

// Backup returns a function that restarts the server with the objects and the version of now.
func (s *Server) Backup() (restore func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	version, objects := s.version, map[scope]map[string]Object{}
	for where, named := range s.objects {
		objects[where] = maps.Clone(named)
	}
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.version, s.startAt, s.objects = version, version, objects
		clear(s.history)
		s.endWatchesLocked()
	}
}

// Restart ends all watches, and forgets the events so far.
func (s *Server) Restart() { s.Backup()() }

// RoundTrip implements http.RoundTripper.
func (s *Server) RoundTrip(r *http.Request) (*http.Response, error) {
	request := parse(r)
	s.mu.Lock()
	s.counts[request.Verb]++
	before := s.intercept
	s.mu.Unlock()
	if before != nil {
		if err := before(request, r); err != nil {
			return failure(err)
		}
	}
	if err := r.Context().Err(); err != nil {
		return nil, err
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if request.Resource == "selfsubjectreviews" {
		review := authenticationv1.SelfSubjectReview{}
		review.SetGroupVersionKind(authenticationv1.SchemeGroupVersion.WithKind("SelfSubjectReview"))
		review.Status.UserInfo.Username = "system:serviceaccount:" + Account.Namespace + ":" + Account.Name
		return reply(http.StatusCreated, review)
	}
	if request.Resource == "selfsubjectaccessreviews" {
		return failure(apierrors.NewServiceUnavailable("there is no authorizer"))
	}
	switch request.Verb {
	case "watch":
		if r.URL.Query().Has("sendInitialEvents") {
			return failure(apierrors.NewBadRequest("streaming lists are not served"))
		}
		return respond(http.StatusOK, s.watchLocked(request, r)), nil
	case "list":
		return reply(http.StatusOK, s.listLocked(request))
	case "get":
		if object, found := s.objects[scope{request.Resource, request.Namespace}][request.Name]; found {
			return reply(http.StatusOK, request.shape(object))
		}
		return failure(apierrors.NewNotFound(corev1.Resource(request.Resource), request.Name))
	case "delete":
		s.deleteLocked(scope{request.Resource, request.Namespace}, request.Name)
		return reply(http.StatusOK, metav1.Status{Status: metav1.StatusSuccess})
	default:
		return s.writeLocked(request, r.Body)
	}
}

func parse(r *http.Request) Request {
	_, path, _ := strings.Cut(r.URL.Path, "/v1/")
	parts := strings.Split(path, "/")
	request := Request{metadataOnly: strings.Contains(r.Header.Get("Accept"), "PartialObjectMetadata")}
	request.selector, _ = labels.Parse(r.URL.Query().Get("labelSelector"))
	if len(parts) > 2 {
		request.Namespace, parts = parts[1], parts[2:]
	}
	request.Resource = parts[0]
	request.Name, _ = strings.CutPrefix(r.URL.Query().Get("fieldSelector"), "metadata.name=")
	switch {
	case r.Method == http.MethodPost:
		request.Verb = "create"
	case r.Method == http.MethodDelete:
		request.Verb, request.Name = "delete", parts[1]
	case r.Method == http.MethodPut:
		request.Verb = "update"
	case len(parts) > 1:
		request.Verb, request.Name = "get", parts[1]
	case r.URL.Query().Has("watch"):
		request.Verb = "watch"
	default:
		request.Verb = "list"
	}
	return request
}

func (r Request) matches(object Object) bool {
	return (r.Name == "" || r.Name == object.Name) && (r.Namespace == "" || r.Namespace == object.Namespace) &&
		(r.selector == nil || r.selector.Matches(labels.Set(object.Labels)))
}

func (r Request) shape(object Object) Object {
	object.SetGroupVersionKind(kinds[r.Resource])
	if r.metadataOnly {
		object.SetGroupVersionKind(metav1.SchemeGroupVersion.WithKind("PartialObjectMetadata"))
	}
	return object
}

type list struct {
	metav1.TypeMeta
	metav1.ListMeta `json:"metadata"`
	Items           []Object `json:"items"`
}

func (s *Server) listLocked(request Request) list {
	result := list{TypeMeta: request.shape(Object{}).TypeMeta, ListMeta: metav1.ListMeta{ResourceVersion: strconv.Itoa(s.version)}}
	result.Kind += "List"
	scopes := []scope{{request.Resource, request.Namespace}}
	if request.Namespace == "" {
		scopes = slices.DeleteFunc(slices.Collect(maps.Keys(s.objects)), func(where scope) bool { return where.resource != request.Resource })
	}
	for _, where := range scopes {
		for _, object := range s.objects[where] {
			if request.matches(object) {
				result.Items = append(result.Items, request.shape(object))
			}
		}
	}
	return result
}

func (s *Server) writeLocked(request Request, body io.Reader) (*http.Response, error) {
	var object Object
	if err := json.NewDecoder(body).Decode(&object); err != nil {
		return nil, err
	}
	object.Namespace = request.Namespace
	if object.Name == "" {
		object.Name = object.GenerateName + strconv.Itoa(s.version)
	}
	size := 0
	for _, value := range object.Data {
		size += len(value)
	}
	switch {
	case size > corev1.MaxSecretSize:
		return failure(apierrors.NewInvalid(kinds[request.Resource].GroupKind(), object.Name, nil))
	case object.ResourceVersion != s.objects[scope{request.Resource, request.Namespace}][object.Name].ResourceVersion:
		return failure(apierrors.NewConflict(corev1.Resource(request.Resource), object.Name, nil))
	default:
		return reply(http.StatusOK, request.shape(s.putLocked(request.Resource, object)))
	}
}

func failure(err error) (*http.Response, error) {
	refusal, ok := err.(apierrors.APIStatus)
	if !ok {
		return nil, err
	}
	status := statusOf(refusal)
	response, err := reply(int(status.Code), status)
	if err == nil && status.Details != nil && status.Details.RetryAfterSeconds > 0 {
		response.Header.Set("Retry-After", fmt.Sprint(status.Details.RetryAfterSeconds))
	}
	return response, err
}

func statusOf(err apierrors.APIStatus) metav1.Status {
	status := err.Status()
	status.APIVersion, status.Kind = "v1", "Status"
	return status
}

func reply[T any](code int, body T) (*http.Response, error) {
	text, err := json.Marshal(body)
	if err != nil {
		return nil, err
	}
	return respond(code, io.NopCloser(bytes.NewReader(text))), nil
}

func respond(code int, body io.ReadCloser) *http.Response {
	return &http.Response{StatusCode: code, Header: http.Header{"Content-Type": {"application/json"}}, Body: body}
}
