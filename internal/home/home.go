// Package home finds where an operator keeps its own state.
//
// A home is a namespace and a name: those of the operator's election, or else of its ServiceAccount. Two
// deployments have different elections, but may share a ServiceAccount. State that is kept under the name of
// a ServiceAccount must therefore also be named after whatever tells such deployments apart.
package home

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"os"
	"regexp"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	authenticationclient "k8s.io/client-go/kubernetes/typed/authentication/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/tenure-operator/tenure/internal/unexported"
)

// ErrNone means that the operator has no home, and that asking again will not find one.
var ErrNone = errors.New("the operator has neither an election nor a ServiceAccount")

type electionKey struct{}

// WithElection returns the context for the work of an election with this Lease.
func WithElection(ctx context.Context, lock types.NamespacedName) context.Context {
	return context.WithValue(ctx, electionKey{}, lock)
}

// OfElection returns the Lease of the election that ctx belongs to, or else that of the manager's built-in one.
func OfElection(ctx context.Context, mgr manager.Manager) (_ types.NamespacedName, ok bool) {
	if lock, ok := ctx.Value(electionKey{}).(types.NamespacedName); ok {
		return lock, true
	}
	namespace, name, _ := strings.Cut(unexported.OwnLockOf(mgr), "/")
	return types.NamespacedName{Namespace: namespace, Name: name}, namespace != "" && name != ""
}

type replicaKey struct{}

// WithReplica returns the context for the work of the replica with this identity.
func WithReplica(ctx context.Context, identity string) context.Context {
	return context.WithValue(ctx, replicaKey{}, identity)
}

// Replica returns the name under which people know this process: that in its election, or else its host's.
func Replica(ctx context.Context, mgr manager.Manager) string {
	identity, _ := ctx.Value(replicaKey{}).(string)
	host, _ := os.Hostname()
	return cmp.Or(identity, unexported.OwnIdentityOf(mgr), host)
}

// OfServiceAccount asks the server who the client is, which needs no permission.
func OfServiceAccount(ctx context.Context, cfg *rest.Config, httpClient *http.Client) (types.NamespacedName, error) {
	reviews, err := authenticationclient.NewForConfigAndClient(WithOwnRateLimit(cfg), httpClient)
	if err != nil {
		return types.NamespacedName{}, fmt.Errorf("%w: %w", ErrNone, err)
	}
	review, err := reviews.SelfSubjectReviews().Create(ctx, &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
	if apierrors.IsForbidden(err) || apierrors.IsNotFound(err) {
		return types.NamespacedName{}, fmt.Errorf("%w that the server will name: %w", ErrNone, err)
	}
	if err != nil {
		return types.NamespacedName{}, fmt.Errorf("asking for the operator's ServiceAccount: %w", err)
	}
	user := review.Status.UserInfo.Username
	account, isAccount := strings.CutPrefix(user, "system:serviceaccount:")
	namespace, name, named := strings.Cut(account, ":")
	if !isAccount || !named {
		return types.NamespacedName{}, fmt.Errorf("%w: it runs as %q", ErrNone, user)
	}
	return types.NamespacedName{Namespace: namespace, Name: name}, nil
}

// WithOwnRateLimit returns a config whose requests do not queue behind those of the operator's work. Its
// user must bound them.
func WithOwnRateLimit(cfg *rest.Config) *rest.Config {
	cfg = rest.CopyConfig(cfg)
	cfg.RateLimiter, cfg.QPS = nil, -1
	return cfg
}

var notInName = regexp.MustCompile(`[^a-z0-9]+`)

// ObjectName returns a valid name that shows readable, and differs if that or any of identity does. Objects
// are stored under these names, so every release must give the same ones.
func ObjectName(readable string, identity ...string) string {
	const longest = 200
	sum := sha256.Sum256([]byte(strings.Join(append([]string{readable}, identity...), "\x00")))
	name := notInName.ReplaceAllString(strings.ToLower(readable), "-")
	return strings.TrimPrefix(fmt.Sprintf("%s-%x", strings.Trim(name[:min(len(name), longest)], "-"), sum[:5]), "-")
}
