package tokensource

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"time"

	"github.com/golang-jwt/jwt/v5"
)

// maxTokenBytes is far above any real token, and above what most servers accept in a header.
const maxTokenBytes = 64 << 10

const redacted = "[redacted]"

// Token is a bearer token. Printing it, logging it or encoding it as JSON does not show Value.
type Token struct {
	// Value is sent after "Bearer ". White space around it is dropped; the rest must be printable
	// ASCII, at most 64 KiB of it.
	Value string `json:"-"`
	// Expiry is when the token stops working. If zero it is read from Value if that is a JWT, and
	// is otherwise unknown.
	Expiry time.Time
	// RefreshAfter, if positive, is the longest time until the source is called again. It is for tokens
	// that may be replaced long before they expire. A shorter [Options.Period] overrides it.
	RefreshAfter time.Duration
}

// String describes the token without its value.
func (t Token) String() string {
	if t.Expiry.IsZero() {
		return redacted
	}
	return redacted + " until " + t.Expiry.UTC().Format(time.RFC3339)
}

// Format prints [Token.String] for every verb.
func (t Token) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, t.String()) }

// MarshalLog keeps the value out of logr's output.
func (t Token) MarshalLog() any { return t.String() }

// LogValue keeps the value out of slog's output.
func (t Token) LogValue() slog.Value { return slog.StringValue(t.String()) }

// normalized returns the token ready to send, with its expiry filled in if a JWT states one.
func (t Token) normalized() (Token, error) {
	t.Value = strings.TrimSpace(t.Value)
	if err := checkValue(t.Value); err != nil {
		return Token{}, err
	}
	if t.Expiry.IsZero() {
		_, t.Expiry = jwtTimes(t.Value)
	}
	return t, nil
}

// checkValue never quotes any part of value: a malformed token is still a secret.
func checkValue(value string) error {
	const fix = "; supply the token alone, on one line"
	if value == "" {
		return errors.New("the token is empty")
	}
	if len(value) > maxTokenBytes {
		return fmt.Errorf("the token is longer than %d KiB"+fix, maxTokenBytes>>10)
	}
	if scheme, _, found := strings.Cut(value, " "); found && strings.EqualFold(scheme, "Bearer") {
		return errors.New(`the token starts with "Bearer "` + fix)
	}
	if value[0] == '"' || value[0] == '\'' {
		return errors.New("the token starts with a quotation mark" + fix)
	}
	for i := range len(value) {
		var found string
		switch b := value[i]; {
		case b == '\n' || b == '\r':
			found = "a line break"
		case b == ' ' || b == '\t':
			found = "white space"
		case b < ' ' || b > '~':
			found = "a character that is not printable ASCII"
		default:
			continue
		}
		return fmt.Errorf("the token cannot be sent in a header: it has %s at byte %d"+fix, found, i+1)
	}
	return nil
}

// jwtTimes returns the iat and exp claims, or zero times. The signature is for the server to check.
func jwtTimes(value string) (issued, expiry time.Time) {
	claims := jwt.MapClaims{}
	// An algorithm that the library does not know is reported after the claims have been read.
	if _, _, err := jwt.NewParser(jwt.WithPaddingAllowed()).ParseUnverified(value, claims); errors.Is(err, jwt.ErrTokenMalformed) {
		return time.Time{}, time.Time{}
	}
	if at, err := claims.GetIssuedAt(); err == nil && at != nil {
		issued = at.Time
	}
	if at, err := claims.GetExpirationTime(); err == nil && at != nil {
		expiry = at.Time
	}
	return issued, expiry
}
