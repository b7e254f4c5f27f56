package tokensource_test

import (
	"context"
	"encoding/base64"
	"errors"
	"flag"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"golang.org/x/oauth2"
	authenticationv1 "k8s.io/api/authentication/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/pkg/tokensource"
)

func saved(t *testing.T, content string) string {
	path := filepath.Join(t.TempDir(), "token")
	NewWithT(t).Expect(os.WriteFile(path, []byte(content), 0o600)).To(Succeed())
	return path
}

func TestFileReadsATokenHoweverItWasSaved(t *testing.T) {
	for _, content := range []string{
		"abc", "abc\n", "abc\r\n", "abc\r", "\n\t abc \n\n", "\ufeffabc\r\n", "\u00a0abc\u200b",
		"\xff\xfea\x00b\x00c\x00\r\x00\n\x00", "\xfe\xff\x00a\x00b\x00c",
	} {
		token, err := tokensource.File(saved(t, content)).Token(t.Context())
		NewWithT(t).Expect(token.Value, err).To(Equal("abc"), "%q", content)
	}
}

func TestAMalformedTokenIsExplainedButNotQuoted(t *testing.T) {
	for content, explanation := range map[string]string{
		" \r\n":                          "is empty",
		"s3cret\ns3cret":                 "a line break at byte 7",
		"token: s3cret":                  "white space at byte 7",
		"s3cret\x00":                     "not printable ASCII at byte 7",
		"s3creté":                        "not printable ASCII at byte 7",
		"Bearer s3cret":                  `starts with "Bearer "`,
		`"s3cret"`:                       "quotation mark",
		strings.Repeat("s3cret", 11_000): "than 64 KiB",
	} {
		g := NewWithT(t)
		path := saved(t, content)
		explained := And(ContainSubstring(explanation), Not(ContainSubstring("s3cret")))
		g.Expect(credentials(g, static(content)).Token()).Error().To(MatchError(explained))
		g.Expect(credentials(g, tokensource.File(path)).Token()).Error().To(MatchError(And(explained, ContainSubstring(path))))
	}
}

func TestFileReportsWhatIsNotAFile(t *testing.T) {
	g := NewWithT(t)
	dir := t.TempDir()
	g.Expect(credentials(g, tokensource.File(dir)).Token()).Error().To(MatchError(ContainSubstring("not a regular file")))
	_, err := credentials(g, tokensource.File(filepath.Join(dir, "absent"))).Token()
	g.Expect(err).To(MatchError(os.ErrNotExist))
	var pathError *os.PathError
	g.Expect(errors.As(err, &pathError)).To(BeTrue())
}

func TestExpiryIsReadFromAnyJWTThatStatesOne(t *testing.T) {
	encode := func(text string) string { return base64.RawURLEncoding.EncodeToString([]byte(text)) }
	for claims, expiry := range map[string]time.Time{
		`{"exp":4102444800}`:         time.Unix(4102444800, 0),
		`{"exp":4102444800.0}`:       time.Unix(4102444800, 0),
		`{"exp":4102444800,"aud":1}`: time.Unix(4102444800, 0),
		`{"exp":"soon"}`:             {},
		`{"sub":"legacy"}`:           {},
		`not json`:                   {},
	} {
		g := NewWithT(t)
		value := encode(`{"alg":"future"}`) + "." + encode(claims) + ".c2ln"
		creds := credentials(g, static(value))
		g.Expect(creds.Token()).To(HaveField("AccessToken", value))
		g.Expect(creds.Status().Expiry).To(BeTemporally("==", expiry), claims)
	}
}

func TestOAuth2PassesOnBearerTokensOnly(t *testing.T) {
	g := NewWithT(t)
	from := func(token *oauth2.Token) (tokensource.Token, error) {
		return tokensource.OAuth2(oauth2.StaticTokenSource(token)).Token(t.Context())
	}
	expiry := time.Now().Add(time.Hour)
	g.Expect(from(&oauth2.Token{AccessToken: "abc", Expiry: expiry})).To(Equal(tokensource.Token{Value: "abc", Expiry: expiry}))
	g.Expect(from(&oauth2.Token{AccessToken: "abc", TokenType: "mac"})).Error().To(MatchError(ContainSubstring("not Bearer")))
	g.Expect(from(nil)).Error().To(MatchError(ContainSubstring("neither a token nor an error")))
}

func TestChainPassesOverEveryKindOfFailure(t *testing.T) {
	simulate(t, func(g *WithT) {
		broken := []tokensource.Source{
			failing(errDown), tokensource.Func(hang), static("two words"),
			tokensource.Func(func(context.Context) (tokensource.Token, error) { panic("boom") }),
			tokensource.Func(hang),
		}
		g.Expect(newRig(g, tokensource.Chain(append(broken, static("last"), static("unused"))...), tokensource.Options{}).get()).To(Equal("last"))

		_, err := newRig(g, tokensource.Chain(broken...), tokensource.Options{}).get()
		g.Expect(err).To(MatchError(errDown))
		g.Expect(err).To(MatchError(MatchRegexp(`(?s)1 of 5: issuer is down.*2 of 5: .*in time.*3 of 5: .*white space.*4 of 5: panic.*5 of 5: .*in time`)))
	})
}

func TestChainChangesIdentityOnlyForATokenBothExpiredAndRefused(t *testing.T) {
	simulate(t, func(g *WithT) {
		expired, valid := signed(time.Now().Add(-time.Hour), time.Now().Add(-time.Second)), signed(time.Now(), time.Now().Add(time.Hour))

		r := newRig(g, tokensource.Chain(static(valid), static("fallback")), tokensource.Options{})
		r.refuse(valid)
		g.Expect(r.get()).Error().To(MatchError("status 401"))

		r = newRig(g, tokensource.Chain(static(expired), static("fallback")), tokensource.Options{})
		g.Expect(r.get()).To(Equal(expired))
		r.refuse(expired)
		g.Expect(r.get()).To(Equal("fallback"))
		r.sent = nil
		g.Expect(r.hammer(2 * time.Minute)).To(BeZero())
		g.Expect(r.sent).NotTo(ContainElement(expired))

		r = newRig(g, tokensource.Chain(static(expired), failing(errDown)), tokensource.Options{})
		r.refuse(expired)
		g.Expect(r.get()).Error().To(MatchError("status 401"))
		r.refuse("")
		g.Expect(r.get()).To(Equal(expired))
	})
}

func TestChainDoesNotShowATokenThatAFailingSourceQuotes(t *testing.T) {
	simulate(t, func(g *WithT) {
		const secret = "very-secret-value"
		first := static(secret)
		r := newRig(g, tokensource.Chain(
			tokensource.Func(func(ctx context.Context) (tokensource.Token, error) {
				defer func() { first = failing(errors.New("cannot renew " + secret)) }()
				return first(ctx)
			}),
			static("fallback"),
		), tokensource.Options{})
		g.Expect(r.hammer(3 * time.Minute)).To(BeZero())
		g.Expect(r.logged()).To(And(ContainSubstring("cannot renew [redacted]"), Not(ContainSubstring(secret))))
	})
}

func TestNewNamesTheBadArgument(t *testing.T) {
	g := NewWithT(t)
	key, spec := client.ObjectKey{Namespace: "ns", Name: "name"}, authenticationv1.TokenRequestSpec{}
	var unused struct{ client.Client }
	for explanation, src := range map[string]tokensource.Source{
		"--token-file":              nil,
		"nil Func":                  tokensource.Func(nil),
		"path of File is empty":     tokensource.File(""),
		"itself a token":            tokensource.File(signed(time.Now(), time.Now())),
		"OAuth2 is nil":             tokensource.OAuth2(nil),
		"Chain has no sources":      tokensource.Chain(),
		"source 2 of Chain":         tokensource.Chain(static("a"), nil),
		"client of ServiceAccount":  tokensource.ServiceAccount(nil, key, spec),
		"account of ServiceAccount": tokensource.ServiceAccount(unused, client.ObjectKey{Name: "name"}, spec),
		"reader of Secret":          tokensource.Secret(nil, key, "token"),
		"name given to Secret":      tokensource.Secret(unused, client.ObjectKey{}, "token"),
		"key of Secret":             tokensource.Secret(unused, key, ""),
	} {
		g.Expect(tokensource.New(src, tokensource.Options{})).Error().To(MatchError(ContainSubstring(explanation)))
	}
	for explanation, opts := range map[string]tokensource.Options{
		"Options.Name":             {Name: "\xff"},
		"Options.RefreshAt is 80":  {RefreshAt: 80},
		"Options.RefreshAt is NaN": {RefreshAt: math.NaN()},
		"Options.Period":           {Period: -1},
		"Options.Timeout":          {Timeout: -1},
	} {
		g.Expect(tokensource.New(static("a"), opts)).Error().To(MatchError(ContainSubstring(explanation)))
	}
}

func TestFlagsSelectTheFileAndKeepEarlierValues(t *testing.T) {
	g := NewWithT(t)
	opts := tokensource.Options{Timeout: time.Minute}
	flags := flag.NewFlagSet("", flag.ContinueOnError)
	opts.BindFlags(flags)
	path := saved(t, "abc\n")
	g.Expect(flags.Parse([]string{"--token-file", path, "--token-period=2s"})).To(Succeed())
	g.Expect(opts).To(Equal(tokensource.Options{File: path, Period: 2 * time.Second, Timeout: time.Minute}))

	creds, err := tokensource.New(nil, opts)
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(creds.Token()).To(HaveField("AccessToken", "abc"))
}
