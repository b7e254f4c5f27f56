#!/usr/bin/env bash
# Builds the reference operator of a commit, with that commit's dependencies, at the given path.
set -euo pipefail
commit=$1 output=$PWD/$2

source=$(mktemp -d)
trap 'rm -r "$source"' EXIT
git archive "$commit" | tar -x -C "$source"
go build -C "$source" -o "$output" ./cmd
