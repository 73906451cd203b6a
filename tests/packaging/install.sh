#!/usr/bin/env bash
# Installs a finished build, moves the copy, and uses it in every way: install.sh BUILD
set -euo pipefail
build=$(realpath "$1")
cd "$(dirname "$0")/../.."

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
fail() {
    echo "FAILED: $*" >&2
    exit 1
}

cmake --install "$build" --prefix "$work/staged" >/dev/null
prefix=$work/moved
mv "$work/staged" "$prefix"
PKG_CONFIG_PATH=$(find "$prefix" -name pkgconfig)${PKG_CONFIG_PATH:+:$PKG_CONFIG_PATH}
export PKG_CONFIG_PATH
libdir=$(pkg-config --variable=libdir gdn)

model=models/sluice-mini.gguf question="What is a river?"
cmp LICENSE "$prefix/share/doc/sluice/LICENSE"
"$prefix/bin/sluice" inspect "$model" >/dev/null

# Both kinds of the library define what its header declares, and nothing else.
check_symbols() {
    local name=$1 declared
    declared=$(sed -nE "s/^${name^^}_API [^(]*[ *](\w+)\(.*/\1/p" "$prefix/include/$name.h" | sort)
    defined() { nm --defined-only "$@" | awk 'NF == 3 { print $3 }' | sort; }
    diff <(echo "$declared") <(defined --dynamic "$libdir/lib$name.so") || fail "lib$name.so"
    diff <(echo "$declared") <(defined --extern-only "$libdir/lib$name.a") || fail "lib$name.a"
    echo "ok: lib$name exports its header"
}

# check_example PROGRAM LIBRARY shared|static
check_example() {
    local program=$1 name=$2 kind=$3 linked=static output
    if [[ $(readelf --dynamic "$program") =~ lib$name\.so\.0\] ]]; then linked=shared; fi
    [ "$linked" = "$kind" ] || fail "$program has the $linked library"
    if [ "$name" = gdn ]; then
        output=$(LD_LIBRARY_PATH=$libdir "$program")
        [ "$output" = "3 1 4 1" ] || fail "$program printed: $output"
    else
        output=$(LD_LIBRARY_PATH=$libdir "$program" "$model" "$question")
        [[ $output == *[a-z]\ [a-z]* ]] || fail "$program printed: $output"
    fi
    echo "ok: ${program#"$work"/}"
}

mkdir "$work/pkg-config"
cmake -S examples -B "$work/cmake" -DCMAKE_PREFIX_PATH="$prefix" >/dev/null
cmake --build "$work/cmake" >/dev/null

for pair in gdn:recall sluice:answer; do
    name=${pair%:*} example=${pair#*:}
    check_symbols "$name"
    check_example "$work/cmake/$example" "$name" shared
    check_example "$work/cmake/${example}_static" "$name" static

    program=$work/pkg-config/$example
    compile=(cc -std=c11 -Wall -Wextra -Wpedantic -Werror "examples/$example.c")
    read -ra flags < <(pkg-config --cflags --libs "$name")
    "${compile[@]}" -o "$program" "${flags[@]}"
    check_example "$program" "$name" shared
    read -ra flags < <(pkg-config --static --cflags --libs "$name")
    "${compile[@]}" -o "${program}_static" "${flags[@]/#-l$name/-l:lib$name.a}"
    check_example "${program}_static" "$name" static
done
check_example "$work/cmake/batch" sluice shared

# libsluice has a private libgdn inside, so a program can hold both archives whole.
read -ra flags < <(pkg-config --static --cflags --libs sluice)
cc examples/recall.c -o "$work/both" -Wl,--whole-archive "$libdir"/lib{gdn,sluice}.a \
    -Wl,--no-whole-archive -Wl,--as-needed "${flags[@]}"
check_example "$work/both" gdn static
