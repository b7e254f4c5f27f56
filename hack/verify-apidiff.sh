#!/usr/bin/env bash
# Fails if the working tree breaks the Go API of the commit given, other than as CHANGELOG.md says.
# Usage: verify-apidiff.sh APIDIFF COMMIT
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

# Both sides get the same dependencies, or controller-runtime's own changes would count as Tenure's.
commit() {
  git -C "$clone" checkout-index --all --force
  cp hack/newest.mod "$clone/go.mod"
  cp hack/newest.sum "$clone/go.sum"
  git -C "$clone" -c user.name=apidiff -c user.email=apidiff@example.invalid -c commit.gpgsign=false commit --all --quiet --allow-empty --no-verify -m "$1"
  git -C "$clone" rev-parse HEAD
}
new=$(commit "The working tree")
git -C "$clone" checkout --quiet --detach "$base"
old=$(commit "The base")

# go-apidiff exits with 1 both for a break and for an error.
status=0
report=$(cd "$clone" && "$apidiff" "$old" "$new" --print-compatible) || status=$?
echo "$report"
breaks=$(awk '
  /^[^ ]/ { package = $1; sub(".*/", "", package) }
  /changes:$/ { breaking = $1 == "Incompatible" }
  breaking && $1 == "-" { name = $2; sub(":$", "", name); gsub("[(*)]", "", name); print package "." name }' <<<"$report")
[[ -n $breaks ]] || ((status == 0)) || exit "$status"

status=0
for name in $breaks; do
  if ! grep -qF "\`$name\`" CHANGELOG.md; then
    echo "CHANGELOG.md does not name \`$name\`, which has changed incompatibly since $2." >&2
    status=1
  fi
done
((status != 0)) || echo "CHANGELOG.md names every incompatible change since $2."
exit "$status"
