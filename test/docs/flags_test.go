package docs

import (
	"encoding"
	"flag"
	"io"
	"testing"

	. "github.com/onsi/gomega"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"sigs.k8s.io/yaml"

	"github.com/tenure-operator/tenure/pkg/nsselector"
	"github.com/tenure-operator/tenure/pkg/peering"
)

func TestFlagsUnderPflagAndCobra(t *testing.T) {
	g := NewWithT(t)

	var peeringOptions peering.Options
	var namespaceOptions nsselector.Options
	tenureFlags := flag.NewFlagSet("", flag.ExitOnError)
	peeringOptions.BindFlags(tenureFlags)
	namespaceOptions.BindFlags(tenureFlags)

	pflag.CommandLine.AddGoFlagSet(tenureFlags) // before pflag.Parse

	g.Expect(pflag.CommandLine.Parse([]string{"--peering-dev", "--peering-shard-by", "object", "--namespaces=a"})).To(Succeed())
	g.Expect(peeringOptions).To(Equal(peering.Options{Dev: true, ShardBy: peering.ShardByObject}))

	command := &cobra.Command{Run: func(*cobra.Command, []string) {}}

	command.Flags().AddGoFlagSet(tenureFlags) // before command.Execute

	command.SetErr(io.Discard)
	command.SetArgs([]string{"--namespace-watch=auto", "--namespaces", "team-*"})
	g.Expect(command.Execute()).To(Succeed())
	g.Expect(namespaceOptions).To(And(HaveField("Watch", nsselector.WatchAuto), HaveField("Patterns", []string{"a", "team-*"})))

	pflag.TextVar(&namespaceOptions.Watch, "watch-mode", nsselector.WatchAuto, "per-namespace, shared or auto")

	g.Expect(pflag.Set("watch-mode", "shared")).To(Succeed())
	g.Expect(namespaceOptions.Watch).To(Equal(nsselector.WatchShared))
}

func TestEnumsAsText(t *testing.T) {
	type settings struct {
		OnTermEnd peering.TermEnd
		ShardBy   peering.ShardBy
		Watch     nsselector.WatchMode
	}
	g, want := NewWithT(t), settings{peering.TermEndPause, peering.ShardByObject, nsselector.WatchShared}
	var have settings
	for _, text := range []string{string(must(yaml.Marshal(want))), `{onTermEnd: " Pause", shardBy: "OBJECT\r\n", watch: Shared}`} {
		have = settings{}
		g.Expect(yaml.Unmarshal([]byte(text), &have)).To(Succeed())
		g.Expect(have).To(Equal(want), text)
	}
	for field, enum := range map[string]encoding.TextUnmarshaler{"OnTermEnd": &have.OnTermEnd, "ShardBy": &have.ShardBy, "Watch": &have.Watch} {
		g.Expect(enum.UnmarshalText(nil)).To(Succeed())
		g.Expect(enum.UnmarshalText([]byte("other"))).To(MatchError(ContainSubstring(field + ` is "other"; use "`)))
	}
	g.Expect(have).To(Equal(want))
}
