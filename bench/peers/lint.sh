#!/usr/bin/env bash
# Lints the drivers, and with the same tools the console's scripts. See README.md.
set -euo pipefail

RUFF_VERSION=0.17.8
MYPY_VERSION=2.5.0

here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
cache=$(realpath -m "${PEERS_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/redrive-peers}")/lint

# The tools write lock files and caches beside the sources, so they work on a copy.
rm -rf "$cache/copy"
mkdir -p "$cache"
cp -r "$here" "$cache/copy"
cp "$here/../../rustfmt.toml" "$cache/copy"
cp -r "$here/../../cli/assets" "$cache/copy/console"
cd "$cache/copy"

set -x
shellcheck ./*.sh

[[ -x ../venv/bin/pip ]] || python3 -m venv ../venv
../venv/bin/pip install --quiet --disable-pip-version-check --no-compile \
    "ruff==$RUFF_VERSION" "mypy==$MYPY_VERSION" -r dbos/requirements.txt -r temporal/requirements.txt
../venv/bin/ruff check
../venv/bin/ruff format --check
for peer in dbos temporal; do
    # From the driver's own folder, so that mypy does not take the folder `dbos` for the package.
    (cd "$peer" && "$cache/venv/bin/mypy" --strict --cache-dir "$cache/mypy/$peer" driver.py ../measure.py)
done

# The optional packages of the driver are the server's binaries, which linting does not need.
npm_flags=(--silent --ignore-scripts --no-audit --no-fund --no-package-lock --prefer-offline)
npm install "${npm_flags[@]}" --prefix restate --omit optional
npm install "${npm_flags[@]}"
node_modules/.bin/eslint --max-warnings 0
node_modules/.bin/tsc
node_modules/.bin/tsc --ignoreConfig --checkJs --strict --noEmit --target es2024 --lib es2024,dom --types "" console/*.js

for peer in memable duroxide dbos-rust; do
    cargo fmt --check --manifest-path "$peer/Cargo.toml"
    cargo clippy --quiet --manifest-path "$peer/Cargo.toml" --target-dir ../target -- -D warnings
done
