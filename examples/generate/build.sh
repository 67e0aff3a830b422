#!/usr/bin/env bash
# Builds the program. It needs tilec, a C compiler, jansson and PCRE2; CFLAGS is passed to the compiler.
# usage: build.sh PROGRAM [TILEC_OPTION...]
set -euo pipefail
program=${1:?usage: build.sh PROGRAM [TILEC_OPTION...]}
here=$(dirname "$(realpath "$0")")
root=$here/../..
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT

tilec "$here/model.tile" -I "$root/kernels" -o "$folder/model.o" "${@:2}"

libtile=$(dirname "$(command -v tilec)")/../lib/libtile.a
read -ra flags <<<"$(pkg-config --cflags --libs jansson libpcre2-8) ${CFLAGS:--s}"
cc -std=c17 -D_GNU_SOURCE -O2 -I"$folder" -I"$root/runtime/include" "$here"/*.c "$folder/model.o" "$libtile" \
    "${flags[@]}" -Wl,-rpath,"$(pkg-config --variable=libdir libpcre2-8)" -lm -o "$program"
