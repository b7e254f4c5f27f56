package tenuretest

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/cespare/xxhash/v2"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// User is a ServiceAccount, with only the permissions that it has been granted.
type User struct {
	cluster *Cluster
	account types.NamespacedName
}

// Grant is a set of permissions. It becomes a ClusterRole and a binding to that.
type Grant struct {
	// Namespace limits the permissions to one namespace, by a RoleBinding in it. Empty is cluster-wide.
	Namespace string
	// Rules are the permissions.
	Rules []rbacv1.PolicyRule
	// BindingName names the binding. The default is derived from the user and the grant.
	BindingName string
}

// NewUser creates a ServiceAccount in the default namespace, named prefix, a dash and a random
// suffix, and gives it the grants.
func (c *Cluster) NewUser(ctx context.Context, prefix string, grants ...Grant) (*User, error) {
	account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{GenerateName: prefix + "-"}}
	account, err := c.clientset.CoreV1().ServiceAccounts(metav1.NamespaceDefault).Create(ctx, account, metav1.CreateOptions{})
	if err != nil {
		return nil, fmt.Errorf("tenuretest: creating a user: %w", err)
	}
	user := c.UserFor(client.ObjectKeyFromObject(account))
	if err := user.Grant(ctx, grants...); err != nil {
		return nil, err
	}
	return user, nil
}

// UserFor returns the user of an existing ServiceAccount, such as one from an operator's manifests.
func (c *Cluster) UserFor(serviceAccount types.NamespacedName) *User {
	return &User{cluster: c, account: serviceAccount}
}

// Name is the name under which the API server knows the user.
func (u *User) Name() string {
	return "system:serviceaccount:" + u.account.Namespace + ":" + u.account.Name
}

// ServiceAccount names the user's ServiceAccount.
func (u *User) ServiceAccount() types.NamespacedName { return u.account }

// Config returns a new config whose only credential is a token of this user that lasts a year.
func (u *User) Config() *rest.Config {
	cfg := rest.AnonymousClientConfig(u.cluster.admin)
	cfg.BearerToken = u.Token(365 * 24 * time.Hour).Value
	return cfg
}

// Grant gives the user more permissions, and returns once the API server honours them.
func (u *User) Grant(ctx context.Context, grants ...Grant) error {
	return u.change(ctx, grants, true, u.bind)
}

// Revoke takes back what equal grants gave, and returns once the API server has noticed. Watches
// that are open stay open, as in any cluster; [Proxy.Cut] ends them.
func (u *User) Revoke(ctx context.Context, grants ...Grant) error {
	return u.change(ctx, grants, false, u.unbind)
}

func (u *User) change(ctx context.Context, grants []Grant, allow bool, apply func(context.Context, role) error) error {
	for _, grant := range grants {
		role := u.roleFor(grant)
		err := apply(ctx, role)
		if err == nil {
			err = u.awaitAuthorizer(ctx, role, allow)
		}
		if err != nil {
			return fmt.Errorf("tenuretest: changing the rights of %s: %w", u.Name(), err)
		}
	}
	return nil
}

func (u *User) groups() []string {
	return []string{"system:serviceaccounts", "system:serviceaccounts:" + u.account.Namespace}
}

// role is a Grant to one user, with every name filled in.
type role struct {
	Grant
	name string
}

func (u *User) roleFor(grant Grant) role {
	encoded, _ := json.Marshal(grant) // strings always encode
	name := fmt.Sprintf("tenuretest-%x", xxhash.Sum64(append(encoded, u.Name()...)))
	if grant.BindingName == "" {
		grant.BindingName = name
	}
	return role{Grant: grant, name: name}
}

// Every role also allows a made-up resource of its own name. Asking for that tells when this very
// binding takes effect, whatever other permissions the user has. The verb is made up too, or a right to
// get everything would answer for it.
const (
	markerGroup = "tenuretest.tenure.dev"
	markerVerb  = "mark"
)

func (u *User) bind(ctx context.Context, r role) error {
	rbac := u.cluster.clientset.RbacV1()
	marker := rbacv1.PolicyRule{APIGroups: []string{markerGroup}, Resources: []string{r.name}, Verbs: []string{markerVerb}}
	clusterRole := &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: r.name}, Rules: append(slices.Clone(r.Rules), marker)}
	if _, err := rbac.ClusterRoles().Create(ctx, clusterRole, metav1.CreateOptions{}); client.IgnoreAlreadyExists(err) != nil {
		return err
	}

	// An update creates a binding that is missing, and fails for one that refers to another role.
	meta := metav1.ObjectMeta{Name: r.BindingName, Namespace: r.Namespace}
	ref := rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: r.name}
	subjects := []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: u.account.Namespace, Name: u.account.Name}}
	if r.Namespace == "" {
		_, err := rbac.ClusterRoleBindings().Update(ctx, &rbacv1.ClusterRoleBinding{ObjectMeta: meta, RoleRef: ref, Subjects: subjects}, metav1.UpdateOptions{})
		return err
	}
	_, err := rbac.RoleBindings(r.Namespace).Update(ctx, &rbacv1.RoleBinding{ObjectMeta: meta, RoleRef: ref, Subjects: subjects}, metav1.UpdateOptions{})
	return err
}

func (u *User) unbind(ctx context.Context, r role) error {
	rbac := u.cluster.clientset.RbacV1()
	remove := rbac.RoleBindings(r.Namespace).Delete
	if r.Namespace == "" {
		remove = rbac.ClusterRoleBindings().Delete
	}
	err := remove(ctx, r.BindingName, metav1.DeleteOptions{})
	if apierrors.IsNotFound(err) {
		return fmt.Errorf("it has no such grant; revoke a whole Grant, as it was given: %w", err)
	}
	return err
}

func (u *User) awaitAuthorizer(ctx context.Context, r role, allow bool) error {
	question := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
		User:               u.Name(),
		ResourceAttributes: &authorizationv1.ResourceAttributes{Namespace: r.Namespace, Group: markerGroup, Resource: r.name, Verb: markerVerb},
	}}
	return poll(ctx, func(ctx context.Context) error {
		answer, err := u.cluster.clientset.AuthorizationV1().SubjectAccessReviews().Create(ctx, question, metav1.CreateOptions{})
		if err != nil {
			return err
		}
		// A wildcard in another grant allows the marker too, and then the reason names that one.
		byThisRole := answer.Status.Allowed && strings.Contains(answer.Status.Reason, r.name)
		if allow && !answer.Status.Allowed || !allow && byThisRole {
			return errors.New("the authorizer has not noticed the change")
		}
		return nil
	})
}
