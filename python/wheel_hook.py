"""Fills a wheel with what `./dev install` writes. The prefix's bin/, lib/ and include/ go inside the package."""

import platform
import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# Python may have loaded these already, and every system whose C library is new enough has them new enough too.
SYSTEM_LIBRARIES = ("libstdc++.so.6", "libgcc_s.so.1")


def patch(path: Path, *words: str) -> None:
    subprocess.run(["patchelf", *words, path], check=True)


def rename_libraries(folder: Path, programs: list[Path]) -> list[Path]:
    """A process loads only one library of a name, and other packages bring other versions of these."""
    names = {each.name: f"libtilec-{each.name.removeprefix('lib')}" for each in folder.iterdir()}
    del names["libtilec.so"]
    for old, new in names.items():
        patch((folder / old).rename(folder / new), "--set-soname", new)
    binaries = [*programs, *folder.iterdir()]
    for path in binaries:
        patch(path, *(word for pair in names.items() for word in ("--replace-needed", *pair)))
    return binaries


def platform_tag(binaries: list[Path]) -> str:
    newest = max(int(minor) for path in binaries for minor in re.findall(rb"\0GLIBC_2\.(\d+)", path.read_bytes()))
    return f"manylinux_2_{newest}_{platform.machine()}"


class WheelHook(BuildHookInterface):  # type: ignore[misc]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            raise RuntimeError("tilec has no editable install; in a checkout, use ./dev exec python")
        self.prefix = Path(tempfile.mkdtemp(prefix="tilec-wheel-"))
        subprocess.run(["bash", Path(self.root, "dev"), "install", self.prefix], check=True)
        package = self.prefix / "python/tilec"
        for name in ("bin", "lib", "include"):
            (self.prefix / name).rename(package / name)
        for name in SYSTEM_LIBRARIES:
            (package / "lib/tilec" / name).unlink()
        extension = package / "_native.abi3.so"
        patch(extension, "--set-rpath", "$ORIGIN/lib/tilec")
        binaries = rename_libraries(package / "lib/tilec", [extension, *(package / "bin").iterdir()])
        build_data["force_include"][str(package)] = "tilec"
        build_data.update(pure_python=False, tag=f"cp312-abi3-{platform_tag(binaries)}")

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        shutil.rmtree(self.prefix)
