#!/usr/bin/env bash
# Measures one peer of redrive. See README.md.
set -euo pipefail

TEMPORAL_CLI_VERSION=1.7.0

here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
cache=$(realpath -m "${PEERS_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/redrive-peers}")

die() { echo "run.sh: $*" >&2; exit 1; }
need() { command -v "$1" >/dev/null || die "$peer needs $1 on PATH"; }
usage() {
    echo "usage: run.sh memable|restate|dbos|dbos-rust|temporal|duroxide [COUNT IN_FLIGHT]" >&2
    exit 2
}

# Copies the driver to the cache and builds it there, unless the copy is current.
install() {
    local sum
    sum=$(cat "$here/run.sh" "$here"/measure.* "$here/$peer"/* | sha256sum)
    [[ -f $dir/installed && $(<"$dir/installed") == "$sum" ]] && return
    rm -f "$dir/installed"
    cp -rf --no-preserve=mode "$here"/measure.* "$here/$peer" "$dir"
    cd "$dir"
    case $peer in
    memable | duroxide | dbos-rust)
        need cargo
        cargo build --quiet --release --manifest-path "$peer/Cargo.toml" --target-dir target
        ;;
    restate)
        need npm
        # The only install script among these packages reports analytics.
        npm install --prefix "$peer" --ignore-scripts --no-audit --no-fund --no-package-lock
        ;;
    dbos | temporal)
        need python3
        [[ -x venv/bin/pip ]] || python3 -m venv venv
        venv/bin/pip install --quiet --disable-pip-version-check -r "$peer/requirements.txt"
        ;;
    esac
    if [[ $peer == temporal && ! -x cli-$TEMPORAL_CLI_VERSION/bin/temporal ]]; then
        need micromamba
        micromamba create --quiet --yes --root-prefix "$dir/mamba" \
            --prefix "$dir/cli-$TEMPORAL_CLI_VERSION" --override-channels --channel conda-forge \
            "temporalio-cli=$TEMPORAL_CLI_VERSION"
    fi
    echo "$sum" >installed
}

# The store is thrown away, so nothing needs a graceful shutdown.
cleanup() {
    local status=$? pid
    for pid in $(jobs -p); do
        kill -KILL "$pid" || true
        wait "$pid" || true
    done 2>/dev/null
    if ((status != 0)) && [[ -s $store/server.log ]]; then tail -n 20 "$store/server.log" >&2; fi
    rm -rf "$store"
}

(($# == 1 || $# == 3)) || usage
peer=$1
case $peer in memable | restate | dbos | dbos-rust | temporal | duroxide) ;; *) usage ;; esac
(($# == 1)) || [[ $2 =~ ^[1-9][0-9]*$ && $3 =~ ^[1-9][0-9]*$ ]] || usage
dir=$cache/$peer

mkdir -p "$dir"
(flock 9; install) 9>"$dir/install.lock" >&2
(($# == 3)) || exit 0
[[ $peer != dbos-rust || -n ${PEERS_POSTGRES:-} ]] || die "set PEERS_POSTGRES to the URL of a database of your own"

# A server and its driver run in a network namespace that has only loopback.
if [[ $peer == restate || $peer == temporal ]]; then
    need unshare
    need ip
    if [[ ${PEERS_ISOLATED_PID:-} != "$$" ]]; then
        flags=(--net)
        ((EUID == 0)) || flags+=(--map-root-user)
        PEERS_ISOLATED_PID=$$ exec unshare "${flags[@]}" bash "$here/run.sh" "$@"
    fi
    ip link set lo up
    unset {http,https,all}_proxy {HTTP,HTTPS,ALL}_PROXY
fi

store=$(realpath "$(mktemp -d -t redrive-peers.XXXXXX)")
trap cleanup EXIT
trap 'exit 130' INT
trap 'exit 143' TERM
case $(stat -f -c %T "$store") in
tmpfs | ramfs) die "the temporary folder is in memory; set TMPDIR to a folder on disk" ;;
esac
cd "$store"

case $peer in
memable | duroxide | dbos-rust)
    driver=("$dir/target/release/$peer-driver")
    ;;
dbos)
    driver=(env "PYTHONPATH=$dir" "$dir/venv/bin/python" "$dir/$peer/driver.py")
    ;;
restate)
    server=("$dir/$peer"/node_modules/@restatedev/restate-server-linux-*/bin/restate-server)
    DO_NOT_TRACK=1 "${server[0]}" --no-logo --config-file "$dir/$peer/restate.toml" \
        --base-dir "$store/data" >server.log 2>&1 &
    driver=(env RESTATE_LOGGING=ERROR node "$dir/$peer/driver.mjs")
    ;;
temporal)
    "$dir/cli-$TEMPORAL_CLI_VERSION/bin/temporal" server start-dev \
        --disable-config-file --disable-config-env \
        --headless --ip 127.0.0.1 --port 7233 --log-level error \
        --db-filename "$store/temporal.db" \
        --sqlite-pragma journal_mode=WAL --sqlite-pragma synchronous=FULL \
        --dynamic-config-value system.enableEagerWorkflowStart=true >server.log 2>&1 &
    export TEMPORAL_CLI_VERSION
    driver=(env "PYTHONPATH=$dir" "$dir/venv/bin/python" "$dir/$peer/driver.py")
    ;;
esac

# Waiting on a background job lets the traps run as soon as a signal arrives.
"${driver[@]}" "$2" "$3" >result &
wait $!
head -n -1 result >&2
tail -n 1 result
