#!/usr/bin/env bash
# Packs an installed copy of a build, with the drivers' loaders and the kernels that tests read, for another machine.
# usage: pack.sh BUILD ENVIRONMENT KERNELS ARCHIVE; ./dev pack supplies these.
set -euo pipefail
build=$1 environment=$2 kernels=$3 archive=$4
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
root=$folder/tilec

cmake --install "$build" --prefix "$root" --strip >/dev/null
cp -r "$kernels/." "$root/python/"

# The drivers' loaders need no library that the compiler does not.
for loader in libvulkan.so.1 libze_loader.so.1; do
    strip --strip-unneeded -o "$root/lib/tilec/$loader" "$(realpath "$environment/lib/$loader")"
done

cat >"$root/exec" <<'SCRIPT'
#!/bin/sh
# Runs a command with this copy of tilec and its Python package at hand.
root=$(cd "$(dirname "$0")" && pwd)
export PATH="$root/bin:$PATH" PYTHONPATH="$root/python${PYTHONPATH:+:$PYTHONPATH}"
export CMAKE_PREFIX_PATH="$root" PKG_CONFIG_PATH="$root/lib/pkgconfig${PKG_CONFIG_PATH:+:$PKG_CONFIG_PATH}"
export LD_LIBRARY_PATH="$root/lib:$root/lib/tilec${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
exec "$@"
SCRIPT
chmod +x "$root/exec"

mkdir -p "$(dirname "$archive")"
tar -C "$folder" -c tilec | xz -1 -T0 >"$folder/archive"
mv "$folder/archive" "$archive"
echo "$archive: $(du -h "$archive" | cut -f1)"
