#!/bin/sh
# Writes the bundle that stands for this version of tilec. Run it once for each release, with ./dev exec, and never
# change an earlier release's file.
set -eu
cd "$(dirname "$0")"
version=$(tilec --version | cut -d ' ' -f 2)
TILEC_PTXAS='' tilec -O1 sample.tile -o "$version.tilebin" \
    --target cpu:x86-64-v2,cpu:aarch64,cuda:sm_80,vulkan:generic,level-zero:generic
