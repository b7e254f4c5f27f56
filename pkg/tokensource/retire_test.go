package tokensource_test

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/onsi/gomega"

	"github.com/tenure-operator/tenure/pkg/tokensource"
)

func TestARetiredTokenIsNotSentAgain(t *testing.T) {
	simulate(t, func(g *WithT) {
		r := newRig(g, minting(0, 0), tokensource.Options{})
		r.Retire() // there is none yet
		g.Expect(r.get()).To(Equal("token-1"))
		r.Retire()
		g.Expect(r.Status().State).To(Equal(tokensource.StateRefused))
		g.Expect(r.get()).To(Equal("token-2"))

		r.swap(failing(errDown))
		r.Retire()
		g.Expect(r.get()).Error().To(MatchError(tokensource.ErrNoToken))
		g.Expect(r.sent).To(Equal([]string{"token-1", "token-2"}))
	})
}

func TestATokenThatTheSourceSuppliesAgainIsUsedUntilItIsRetiredAgain(t *testing.T) {
	simulate(t, func(g *WithT) {
		r := newRig(g, static("old"), tokensource.Options{})
		r.refuse("old")
		g.Expect(r.hammer(5 * time.Second)).To(BeNumerically(">", 0)) // the pause between calls is now at its longest
		r.refuse("")
		r.Retire()
		before := r.fetches()
		g.Expect(r.get()).To(Equal("old"))
		g.Expect(r.get()).To(Equal("old"))
		g.Expect(r.fetches()).To(Equal(before + 1))

		r.swap(static("new"))
		r.Retire()
		g.Expect(r.get()).To(Equal("new"))
	})
}

func TestACallThatBeganBeforeTheRetirementDoesNotBringTheTokenBack(t *testing.T) {
	simulate(t, func(g *WithT) {
		r := newRig(g, tokensource.Func(func(ctx context.Context) (tokensource.Token, error) {
			time.Sleep(time.Second)
			return static("old")(ctx)
		}), tokensource.Options{})
		g.Expect(r.get()).To(Equal("old"))
		time.Sleep(time.Minute)
		g.Expect(r.get()).To(Equal("old"))
		g.Expect(r.fetches()).To(Equal(2), "a routine read is under way")

		r.swap(static("new"))
		r.Retire()
		g.Expect(r.get()).To(Equal("new"))
	})
}

func TestManyReportsOfOneTokenCauseOneLogin(t *testing.T) {
	simulate(t, func(g *WithT) {
		r := newRig(g, minting(0, 10*time.Millisecond), tokensource.Options{})
		g.Expect(r.Token()).To(HaveField("AccessToken", "token-1"))
		for range 50 {
			r.RetireIf("token-1")
			g.Expect(r.Token()).To(HaveField("AccessToken", "token-2"))
		}
		g.Expect(r.fetches()).To(Equal(2))
	})
}

func TestRetiringInALoopSlowsTheLoginsDown(t *testing.T) {
	simulate(t, func(g *WithT) {
		r := newRig(g, minting(0, 0), tokensource.Options{})
		for serial, end := 1, time.Now().Add(time.Minute); time.Now().Before(end); serial++ {
			g.Expect(r.Token()).To(HaveField("AccessToken", fmt.Sprint("token-", serial)))
			r.Retire()
		}
		g.Expect(r.fetches()).To(BeNumerically("<", 130))
		time.Sleep(time.Second)
		synctest.Wait()
		g.Expect(r.ReadinessCheck()(nil)).To(Succeed())
	})
}

func TestACallThatBeganBeforeTheLoginChangedIsMadeAgain(t *testing.T) {
	simulate(t, func(g *WithT) {
		slowly := func(login string) tokensource.Source {
			return tokensource.Func(func(context.Context) (tokensource.Token, error) {
				time.Sleep(time.Second)
				return tokensource.Token{Value: fmt.Sprint(login, time.Now().Unix())}, nil
			})
		}
		r := newRig(g, slowly("old"), tokensource.Options{})
		g.Expect(r.get()).To(HavePrefix("old"))
		time.Sleep(time.Minute)
		g.Expect(r.get()).To(HavePrefix("old"))
		g.Expect(r.fetches()).To(Equal(2), "a routine login is under way")

		r.swap(slowly("new"))
		r.Retire()
		g.Expect(r.get()).To(HavePrefix("new"))
	})
}
