#!/usr/bin/env bash
# Fails if the working tree breaks the Go API of the commit given. Usage: verify-apidiff.sh APIDIFF COMMIT
set -euo pipefail
cd "$(dirname "$0")/.."

apidiff=$PWD/$1
if ! base=$(git rev-parse --quiet --verify "${2:-}^{commit}"); then
  echo "Name the commit to compare with, as in: make verify-apidiff BASE=HEAD~1" >&2
  exit 2
fi

# go-apidiff checks commits out, so it gets a clone, with the working tree as a commit on top.
clone=$(mktemp -d)
trap 'rm -rf "$clone"' EXIT
git clone --quiet --no-checkout . "$clone"
git -C "$clone" fetch --quiet "$PWD" "$base"
git -C "$clone" --work-tree="$PWD" add --all
git -C "$clone" -c user.name=apidiff -c user.email=apidiff@example.invalid -c commit.gpgsign=false commit --quiet --allow-empty --no-verify -m "The working tree"
git -C "$clone" reset --quiet --hard

# Both sides get the same dependencies, or controller-runtime's own changes would count as Tenure's.
GOFLAGS="$(go env GOFLAGS) -modfile=$PWD/hack/newest.mod"
export GOFLAGS

cd "$clone"
"$apidiff" "$base" HEAD --print-compatible
echo "No incompatible change since $2."
