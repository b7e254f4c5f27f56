package tenuretest

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/golang-jwt/jwt/v5"
	authenticationv1 "k8s.io/api/authentication/v1"
)

// Token is a bearer token of a [User].
type Token struct {
	// Value is a JWT whose exp claim is Expiry.
	Value  string
	Expiry time.Time
}

// Token returns a new token that lasts for ttl, rounded up to the clock's next whole second.
//
// The API server remembers a success for ten seconds, so it may accept a token for that long after
// its end. Through a [Proxy] it refuses the token on time. An open watch outlives its token.
// Deleting the ServiceAccount does not end it.
func (u *User) Token(ttl time.Duration) Token {
	expiry := time.Now().Add(ttl + time.Second - 1).Truncate(time.Second)
	return Token{Expiry: expiry, Value: u.cluster.issuer.sign(claims{
		Groups:           u.groups(),
		RegisteredClaims: jwt.RegisteredClaims{Subject: u.Name(), ExpiresAt: jwt.NewNumericDate(expiry)},
	})}
}

// RevokeToken ends a token from [User.Token] now, whatever its expiry says.
func (c *Cluster) RevokeToken(token string) {
	c.issuer.revoked.Store(token, struct{}{})
}

type claims struct {
	jwt.RegisteredClaims
	Groups []string `json:"groups"`
}

// issuer signs tokens and is the API server's authentication webhook for them. Service account
// tokens would not do: they last ten minutes at least, and get a minute's leeway on top.
type issuer struct {
	url     string
	key     []byte
	revoked sync.Map
	close   func()
}

func newIssuer() (*issuer, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	i := &issuer{url: "http://" + listener.Addr().String(), key: []byte(rand.Text())}
	server := &http.Server{Handler: http.HandlerFunc(i.review), ReadHeaderTimeout: patience}
	server.SetKeepAlivesEnabled(false) // or a test that counts goroutines would count the idle connections
	var serving sync.WaitGroup
	serving.Go(func() { _ = server.Serve(listener) })
	i.close = func() {
		_ = server.Close()
		serving.Wait()
	}
	return i, nil
}

func (i *issuer) sign(c claims) string {
	c.Issuer, c.ID, c.IssuedAt = "tenuretest", rand.Text(), jwt.NewNumericDate(time.Now())
	token, err := jwt.NewWithClaims(jwt.SigningMethodHS256, c).SignedString(i.key)
	if err != nil {
		panic(err) // HMAC accepts any key, and the claims always encode
	}
	return token
}

// verify returns jwt.ErrTokenExpired for a token of this issuer that has ended.
func (i *issuer) verify(token string) (claims, error) {
	var c claims
	_, err := jwt.ParseWithClaims(token, &c, func(*jwt.Token) (any, error) { return i.key, nil }, jwt.WithValidMethods([]string{"HS256"}))
	if _, revoked := i.revoked.Load(token); err == nil && revoked {
		err = jwt.ErrTokenExpired
	}
	return c, err
}

// unremembered swaps a token that has ended for an expired twin, for which the API server has no
// success on record.
func (i *issuer) unremembered(token string) string {
	c, err := i.verify(token)
	if !errors.Is(err, jwt.ErrTokenExpired) {
		return token
	}
	c.ExpiresAt = jwt.NewNumericDate(time.Unix(1, 0))
	return i.sign(c)
}

func (i *issuer) review(w http.ResponseWriter, r *http.Request) {
	var review authenticationv1.TokenReview
	if err := json.NewDecoder(r.Body).Decode(&review); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	if c, err := i.verify(review.Spec.Token); err == nil {
		review.Status = authenticationv1.TokenReviewStatus{
			Authenticated: true,
			User:          authenticationv1.UserInfo{Username: c.Subject, Groups: c.Groups},
		}
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(review)
}
