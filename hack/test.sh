#!/usr/bin/env bash
# Runs the tests of the given packages, and prints a line for each that passes. The long suites mostly wait, so
# Ginkgo spreads the specs of each over several processes, while `go test` runs the other packages beside them.
# With ALL=1 it also runs what takes minutes: see `make test-all`.
# Usage: test.sh GINKGO BUILD-FLAG PACKAGE...
set -eo pipefail # not -u: before 4.4, as on macOS, bash takes an empty array for an unset one
export ginkgo=$1 build_flag=$2
shift 2
build=("$build_flag" --ldflags=-w --vet=off) # make lint vets

# A test's heap is small, and with the race detector each collection costs much.
export GOGC=${GOGC:-400}
# Each process would otherwise sleep for a second at its end. goleak has already waited for its goroutines.
export GORACE="atexit_sleep_ms=0 ${GORACE:-}"

export labels='!slow' short=true
seeds=() # the default of 1,000; with any flag of its own, go test would not cache the result
with_programs='^\./(test/e2e|test/deploy|test/kubebuilder|cmd/demo)$'
left_out="^\./test/(bench/|parity$)|$with_programs"
if [[ -n ${ALL:-} ]]; then
  labels='' short=false seeds=(-seeds 10000) left_out='^\./test/bench/'
fi

threads=()
if [[ $build_flag == --race ]]; then
  # Two threads that fire timers of one synctest bubble at once crash the race detector: https://go.dev/issue/78156.
  # `make test-newest` runs the same tests on all cores.
  threads=(-cpu 1)
else
  short=false # the long simulations are then quick
fi

imports='{{.ImportPath}} {{join .TestImports " "}} {{join .XTestImports " "}} '
packages=$(go list -f "{{if or .TestGoFiles .XTestGoFiles}}$imports{{end}}" "$@" | sed "s|^$(go list -m)|.|")
parallel=() plain=() simulation=() last=()
while read -r package imported; do
  if [[ $package =~ $left_out && " $* " != *" $package "* ]]; then
    continue # unless it was asked for by name
  elif [[ $package == ./internal/election ]]; then
    simulation+=("$package")
  elif [[ "$imported " == *'/internal/testing/suite '* ]]; then
    parallel+=("$package")
  elif [[ $package =~ $with_programs ]]; then
    last+=("$package")
  elif [[ -n $package ]]; then
    plain+=("$package")
  fi
done <<<"$packages"

# A process of a suite leaves a file in TENURE_TEST_OUTPUT if it fails outside its specs.
run_suite() {
  local output began=$SECONDS status=0
  output=$(mktemp -d)
  mkdir "$output/processes"
  TENURE_TEST_OUTPUT=$output/processes "$ginkgo" "$build_flag" --ldflags=-w --vet=off --procs="${PROCS:-8}" \
    --label-filter="$labels" --timeout=20m --succinct "$1" -- -test.short="$short" >"$output/log" 2>&1 || status=1
  if ((status == 0)); then
    printf 'ok  \t%s\t%ss\n' "$1" $((SECONDS - began))
  else
    cat "$output/log"
    find "$output/processes" -type f -print -exec cat {} \;
    printf 'FAIL\t%s\n' "$1"
  fi
  rm -r "$output"
  return "$status"
}
export -f run_suite

# Everything is compiled first, since a suite with Leases of a few seconds needs the CPU at once.
go list "$build_flag" -export -test "${parallel[@]}" "${plain[@]}" "${simulation[@]}" "${last[@]}" >/dev/null

run_others() {
  local status=0
  if ((${#plain[@]})); then
    nice go test "${build[@]}" "${threads[@]}" -short="$short" -p 2 -timeout 20m "${plain[@]}" || status=1
  fi
  # Each simulation runs on one goroutine, so the race detector would only make it ten times slower.
  if ((${#simulation[@]})); then
    nice go test "${build[@]}" --race=false "${simulation[@]}" "${seeds[@]}" || status=1
  fi
  if [[ -n ${ALL:-} && " ${parallel[*]} " == *' ./pkg/timers '* ]]; then
    nice go test "${build[@]}" --race=false ./pkg/timers -run '^TestNoSlotIsLost' -seeds 1000 || status=1
  fi
  return "$status"
}
run_others &
others=$!

status=0
if ((${#parallel[@]})); then
  # The largest go first, so that no long suite is left to run alone.
  for suite in "${parallel[@]}"; do
    echo "$(cat "$suite"/*_test.go | wc -l) $suite"
  done | sort -rn | awk '{ print $2 }' | xargs -n 1 -P "${SUITES:-2}" bash -c 'run_suite "$1"' run_suite || status=1
fi
# These build and start programs within a timeout, and beside the suites would get next to no CPU.
if ((${#last[@]})); then
  go test "${build[@]}" -p 2 -timeout 20m "${last[@]}" || status=1
fi
wait "$others" || status=1
exit "$status"
