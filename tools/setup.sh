#!/bin/sh
# Installs what is missing for one of: build, test, extras (the tests of the chat page and of the
# fleet), lint, fuzz, python (the Python package's tests).
# It looks for programs and libraries, not for packages, so copies from elsewhere count.
# The CUDA toolkit is left to the user: without nvcc, Sluice is built for the CPU.
set -eu
cd "$(dirname "$0")/.."

missing=

# need PACKAGE COMMAND...: the package is missing if the command fails.
need() {
    package=$1
    shift
    "$@" >/dev/null 2>&1 || missing="$missing $package"
}

has() { command -v "$1" >/dev/null; }

as_root() {
    if [ "$(id -u)" -eq 0 ]; then
        "$@"
    elif has sudo; then
        sudo "$@"
    else
        echo "There is no sudo here. As root, run: apt-get install$missing" >&2
        exit 1
    fi
}

install_missing() {
    [ -n "$missing" ] || return 0
    if has apt-get; then
        echo "Installing missing packages:$missing"
        # One unreachable source fails the update, though the others may have all that is needed.
        as_root apt-get update -qq || echo "apt-get update failed; trying the lists at hand." >&2
        # shellcheck disable=SC2086 # a list of words
        as_root env DEBIAN_FRONTEND=noninteractive \
            apt-get install -y -qq --no-install-recommends $missing
    else
        echo "There is no apt-get here. If the build fails, install the equivalents of:$missing" >&2
    fi
    missing=
}

need_for_build() {
    need build-essential has c++
    need cmake has cmake
    need ninja-build has ninja
    need pkg-config has pkg-config
    need ca-certificates sh -c 'ls /etc/ssl/certs/*.crt'
    need libjansson-dev pkg-config jansson
    need libpcre2-dev pkg-config libpcre2-8
    need libutf8proc-dev pkg-config libutf8proc
    need libxxhash-dev pkg-config libxxhash
    need libevent-dev pkg-config libevent
    need libcurl4-openssl-dev pkg-config libcurl
    need libedit-dev pkg-config libedit
    need libcmocka-dev pkg-config cmocka
}

need_for_test() {
    need_for_build
    need python3-venv python3 -c 'import ensurepip'
}

need_for_extras() {
    need_for_test
    need chromium has chromium
    need haproxy env PATH="$PATH:/usr/sbin" haproxy -v
}

need_for_python() {
    need_for_test
    need git has git
}

need_for_clang() {
    need_for_test
    need libomp-dev sh -c 'ls /usr/lib/llvm-*/lib/clang/*/include/omp.h'
}

need_for_fuzz() {
    need_for_clang
    need clang has clang
    need llvm has llvm-symbolizer
    need libclang-rt-dev sh -c 'ls /usr/lib/llvm-*/lib/clang/*/lib/linux/libclang_rt.fuzzer-*'
}

need_for_lint() {
    need_for_clang
    need clang-format has clang-format
    need clang-tidy has run-clang-tidy
    need shellcheck has shellcheck
}

# make_venv FOLDER REQUIREMENTS [FILES IT INCLUDES]: a copy of them records what was installed.
make_venv() {
    venv=$1
    shift
    cat "$@" | cmp -s - "$venv/requirements.txt" && return 0
    python=python3
    if ! python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
        python=python3.11 # Ubuntu 22.04 has it beside its default
        need python3.11-venv "$python" -c 'import ensurepip'
        install_missing
    fi
    echo "Installing $1 into $venv"
    "$python" -m venv "$venv"
    "$venv/bin/pip" install --quiet --disable-pip-version-check --no-compile -r "$1"
    cat "$@" >"$venv/requirements.txt"
}

case ${1-} in
build | test | extras | lint | fuzz | python) "need_for_$1" ;;
*)
    echo "Usage: $0 build|test|extras|lint|fuzz|python" >&2
    exit 2
    ;;
esac
install_missing
case $1 in
test | extras | lint | fuzz) make_venv .venv tests/requirements.txt ;;
python) make_venv .venv-torch tools/requirements.txt tests/requirements.txt ;;
esac
