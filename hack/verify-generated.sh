#!/usr/bin/env bash
# Fails if regenerating changes a file. It compares copies, so it works in a dirty checkout too.
set -euo pipefail
cd "$(dirname "$0")/.."

generated=(api config internal/testing/testapi hack/newest.mod hack/newest.sum)
before=$(mktemp -d)
trap 'rm -rf "$before"' EXIT
tar -c "${generated[@]}" | tar -x -C "$before"

make --no-print-directory generate manifests newest
for path in "${generated[@]}"; do
  if ! diff -ru "$before/$path" "$path"; then
    echo "Generated files were out of date. Commit what 'make generate manifests newest' has just written." >&2
    exit 1
  fi
done
