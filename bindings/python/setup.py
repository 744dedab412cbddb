"""Builds libgraft.a with CMake, and links it into the extension that build_native.py describes."""
import os
import re
import subprocess
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

LIBRARY = Path(__file__).resolve().parent / "library"


class BuildWithLibrary(build_ext):  # type: ignore[misc]
    def build_extension(self, extension: Extension) -> None:
        folder = Path(self.build_temp).resolve() / "library"
        subprocess.run(["cmake", "-S", LIBRARY, "-B", folder, "-DGRAFT_LIBRARY_ONLY=ON",
                        "-DCMAKE_BUILD_TYPE=Release"], check=True)
        subprocess.run(["cmake", "--build", folder, "--target", "graft_static",
                        "--parallel", str(os.cpu_count() or 1)], check=True)
        archive = str(folder / "libgraft.a")
        extension.extra_objects.append(archive)
        extension.depends.append(archive)
        super().build_extension(extension)


header = (LIBRARY / "include/graft/graft.h").read_text()
setup(
    version=re.findall(r'#define GRAFT_VERSION "(.*)"', header)[0],
    cffi_modules=["build_native.py:builder"],
    cmdclass={"build_ext": BuildWithLibrary},
    options={"bdist_wheel": {"py_limited_api": "cp310"}},
)
