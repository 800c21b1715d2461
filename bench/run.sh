#!/usr/bin/env bash
# run.sh NAME [ARGUMENTS]: installs what the benchmarks need, builds, and runs NAME.py.
set -euo pipefail
cd "$(dirname "$0")/.."
. scripts/install.sh
PATH=$PATH:/usr/sbin
need_rust
command -v nginx >/dev/null || apt_install nginx-light
command -v wrk >/dev/null || apt_install wrk
command -v redis-server >/dev/null || apt_install redis-server
command -v python3 >/dev/null || apt_install python3
cargo build --locked --release
exec python3 "bench/$1.py" "${CARGO_TARGET_DIR:-target}/release/fuseboard" "${@:2}"
