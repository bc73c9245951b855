"""Builds the native parts. pyproject.toml has everything else."""

import runpy
from pathlib import Path

from setuptools import setup
from setuptools.command.build_ext import build_ext


class BuildNative(build_ext):
    """Puts the shim and the simulator beside the cffi module, wherever that is built."""

    def run(self) -> None:
        super().run()
        package = Path(self.get_ext_fullpath("apex_gpu._reader")).parent
        runpy.run_path("scripts/build_native.py")["build"](package / "native")


setup(
    cffi_modules=["scripts/build_reader.py:builder"],
    cmdclass={"build_ext": BuildNative},
    options={"bdist_wheel": {"py_limited_api": "cp310"}},
)
