#!/usr/bin/env bash
# Runs the tests of the given packages. The long suites mostly wait, so Ginkgo spreads their specs over
# several processes, while `go test` runs the other packages beside them.
# Usage: test.sh GINKGO BUILD-FLAG PACKAGE...
set -euo pipefail
ginkgo=$1
build=("$2" --ldflags=-w --vet=off) # make lint vets
shift 2

imports='{{.ImportPath}} {{join .TestImports " "}} {{join .XTestImports " "}} '
packages=$(go list -f "{{if or .TestGoFiles .XTestGoFiles}}$imports{{end}}" "$@" | sed "s|^$(go list -m)|.|")
marker='/internal/testing/suite '
parallel=() plain=() simulation=()
while read -r package imported; do
  if [[ $package == ./internal/election ]]; then
    simulation+=("$package")
  elif [[ "$imported " == *"$marker"* ]]; then
    parallel+=("$package")
  elif [[ -n $package ]]; then
    plain+=("$package")
  fi
done <<<"$packages"

status=0
# Each simulation runs on one goroutine, so the race detector would only make it ten times slower.
if ((${#simulation[@]})); then
  go test "${build[@]}" --race=false "${simulation[@]}" || status=1
fi
if ((${#plain[@]})); then
  go test "${build[@]}" -p 3 -timeout 20m "${plain[@]}" &
  others=$!
fi
if ((${#parallel[@]})); then
  TENURE_TEST_OUTPUT=$(mktemp -d)
  export TENURE_TEST_OUTPUT
  "$ginkgo" "${build[@]}" --procs="${PROCS:-8}" --compilers=1 --keep-going --timeout=20m --succinct "${parallel[@]}" || status=1
  find "$TENURE_TEST_OUTPUT" -type f -print -exec cat {} \;
  rm -r "$TENURE_TEST_OUTPUT"
fi
if ((${#plain[@]})); then
  wait "$others" || status=1
fi
exit "$status"
