#!/usr/bin/env bash
# Packs a stripped, relocatable copy of a build, for a machine that has Python 3.12 or later but no conda or LLVM.
# usage: pack.sh BUILD ENVIRONMENT KERNELS ARCHIVE; ./dev pack supplies these.
set -euo pipefail
build=$1 environment=$2 kernels=$3 archive=$4
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
root=$folder/tilec

cmake --install "$build" --prefix "$root" --strip >/dev/null
cp -r "$environment/include/dlpack" "$root/include/"
cp -r "$kernels/." "$root/python/"

# The drivers' loaders, and all that they and the compiler take from the environment.
loaders=("$environment/lib/libvulkan.so.1" "$environment/lib/libze_loader.so.1")
{
    printf '%s\n' "${loaders[@]}"
    ldd "$build/bin/tilec" "${loaders[@]}" | sed -n 's/.* => \(.*\) (0x.*/\1/p' | grep -F "$environment/"
} | while read -r library; do
    strip --strip-unneeded -o "$root/lib/$(basename "$library")" "$(realpath "$library")"
done

cat >"$root/exec" <<'SCRIPT'
#!/bin/sh
# Runs a command with this copy of tilec and its Python package at hand.
root=$(cd "$(dirname "$0")" && pwd)
export PATH="$root/bin:$PATH" PYTHONPATH="$root/python${PYTHONPATH:+:$PYTHONPATH}"
export LD_LIBRARY_PATH="$root/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
exec "$@"
SCRIPT
chmod +x "$root/exec"

mkdir -p "$(dirname "$archive")"
tar -C "$folder" -c tilec | xz -1 -T0 >"$folder/archive"
mv "$folder/archive" "$archive"
echo "$archive: $(du -h "$archive" | cut -f1)"
