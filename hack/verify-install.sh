#!/usr/bin/env bash
# Follows the README's steps for installing from a local clone, in a module outside the checkout.
# They fetch HEAD, so uncommitted changes play no part.
set -euo pipefail
cd "$(dirname "$0")/.."

export TENURE=$PWD
steps=$(sed -n '/^export GOPRIVATE/,/^```/p' README.md | sed '$d')
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export GOBIN=$scratch/bin

cd "$scratch"
go mod init example.com/adopter
cat >main.go <<'GO'
package main

import (
	"fmt"

	"github.com/tenure-operator/tenure/pkg/await"
	"github.com/tenure-operator/tenure/pkg/nsselector"
	"github.com/tenure-operator/tenure/pkg/peering"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
	"github.com/tenure-operator/tenure/pkg/timers"
	"github.com/tenure-operator/tenure/pkg/tokensource"
)

func main() {
	fmt.Println(await.New, nsselector.New, peering.NewManager, tenuretest.Start, timers.Every, tokensource.New)
}
GO
eval "$steps"
go build -o adopter .
./adopter >/dev/null
bin/kubectl-tenure --version
test -x bin/kubebuilder-tenure
echo "A module outside the checkout builds, and both commands install."
