"""Compiles the test programs on demand, and runs them with or without the shim."""

import ctypes
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from apex_gpu.paths import NATIVE
from apex_gpu.ring.segment import Segment

HERE = Path(__file__).resolve().parent
PROGRAMS, LIBRARIES = HERE / "programs", HERE / "libraries"
sys.path.append(str(HERE.parents[1] / "scripts"))
import build_native  # noqa: E402

LIBC, ADDR_NO_RANDOMIZE = ctypes.CDLL(None), 0x40000
DRIVER = "libcuda.so.1"
# A library's source, its flags and what it links to. One named NAME.so.N has versioned symbols.
RECIPES = {
    "libplugin.so": ("plugin.c", [], [DRIVER]),
    "libfuture.so": ("plugin.c", ["-DFUTURE"], [DRIVER]),
    "libearly.so": ("early.c", [], [DRIVER]),
    "libprivate.so": ("plugin.c", ["-DPRIVATE"], [DRIVER]),
    "libbare.so": ("plugin.c", ["-DFUTURE", "-nostartfiles"], [DRIVER]),
    "libvariables.so": ("variables.c", [], []),
    "libfinder.so": ("finder.c", [], ["libcublas.so.13"]),
    "libunversioned.so": ("finder.c", ["-nodefaultlibs"], []),
    "libopener.so": ("opener.c", [], []),
    "libhooks.so": ("hooks.c", [], []),
    **{
        f"libdriver{n}.so": ("tiny_driver.c", [f"-DANSWER={n}", f"-Wl,-soname,{DRIVER}"], [])
        for n in (1, 2)
    },
    "libtorch_cpu.so": ("/dev/null", [], []),
    "libcallback.so": ("callback.c", [], []),
    "libc10_cuda.so": ("torch_allocator.c", [], [DRIVER]),
    "libaffinity_counter.so": ("affinity_counter.c", [], []),
    "libneeds_large.so": ("/dev/null", [], ["liblarge.so"]),
    "liblarge.so": ("large.c", [], []),
    "libcupti.so.13": ("cupti.c", [], []),
    "libcudart.so.13": ("cudart.c", [], [DRIVER]),
    "libcublasLt.so.13": ("cublas_lt.c", [], [DRIVER]),
    **{f"liblayer{n}.so": ("layer.c", [f"-DLAYER={n}"], []) for n in (1, 2, 3)},
    **{f"libcublas.so.{n}": ("cublas.c", [f"-DMAJOR={n}"], [DRIVER]) for n in (12, 13, 14)},
    **{f"libblas_user{n}.so": ("blas_user.c", [], [f"libcublas.so.{n}"]) for n in (12, 14)},
    "libblas_future.so": ("blas_user.c", ["-DFUTURE"], ["libcublas.so.13"]),
}
LINKS = {
    "reorder": ["libc10_cuda.so", DRIVER],
    "products": ["libc10_cuda.so", "libcublas.so.13", "libcublasLt.so.13", DRIVER],
    "graphs": ["libcublas.so.13", "libcublasLt.so.13", DRIVER],
    "no_driver": ["liblayer1.so", "liblayer2.so"],
    "start_up": ["libopener.so"],
    "early": ["libearly.so", DRIVER],
    "blas": ["libcublas.so.13", "libcublasLt.so.13", "libcudart.so.13", "libcupti.so.13", DRIVER],
    "traffic": ["libcublas.so.13", "libcublasLt.so.13", "libcudart.so.13", DRIVER],
}
MODES = {
    "plain": {},
    "default": {},
    "always": {"APEX_SUBMIT": "always"},
    "lag": {"APEX_SUBMIT": "lag"},
}
SANITIZER_OPTIONS = {
    # The shim is preloaded, so the runtime is not first. A forked child has lost its threads.
    "ASAN_OPTIONS": "verify_asan_link_order=0",
    "TSAN_OPTIONS": "halt_on_error=1 atexit_sleep_ms=0 die_after_fork=0",
}


def fix_addresses():
    """Older sanitizer runtimes crash under the address randomisation of newer kernels."""
    LIBC.personality(ADDR_NO_RANDOMIZE)


class Build:
    """The shim, the simulator and the test programs, all with the same sanitizers or none."""

    def __init__(self, folder, sanitize="", native=NATIVE, compiler=None):
        self.folder, self.sanitize = folder, sanitize
        self.compiler = compiler or build_native.compiler()
        self.native = folder if sanitize else native
        self.shim, self.simulator = self.native / "libapex.so", self.native / "sim"
        if sanitize:
            build_native.build(folder, sanitize=sanitize)

    def _compile(self, name, arguments, links=()):
        output = self.folder / name
        if output.exists():
            return output
        for link in links:
            self.library(link)
        command = [*self.compiler, *build_native.C_FLAGS, *build_native.include_flags()]
        # -O0, as a tail call would change which library asks dlsym.
        command += ["-O0", "-g", "-Werror", f"-I{PROGRAMS}", f"-I{LIBRARIES}", f"-Wa,-I{PROGRAMS}"]
        command += [f"-I{build_native.NATIVE / 'intercept'}"]
        if self.sanitize:
            command += [f"-fsanitize={self.sanitize}", "-fno-sanitize-recover=all"]
        command += [*arguments, "-o", output, f"-L{self.folder}", f"-L{self.simulator}"]
        command += [f"-Wl,--no-as-needed,-rpath-link={self.simulator}"]
        subprocess.run([*command, *(f"-l:{link}" for link in links), "-ldl"], check=True)
        return output

    def library(self, name):
        if name not in RECIPES:
            return
        source, flags, links = RECIPES[name]
        if not name.endswith(".so"):
            flags = [*flags, "-Wl,--default-symver,-Bsymbolic"]
        self._compile(name, ["-shared", f"-Wl,-soname,{name}", LIBRARIES / source, *flags], links)

    def program(self, name):
        source, links = PROGRAMS / f"{name}.c", LINKS.get(name, [DRIVER])
        for loaded in re.findall(r'"(lib[\w.]+)"', source.read_text()):
            self.library(loaded)
        helpers = ["case", "gpu"] if DRIVER in links else ["case"]
        objects = [self._compile(f"{h}.o", ["-c", PROGRAMS / f"{h}.c"]) for h in helpers]
        return self._compile(name, ["-rdynamic", source, *objects], links)


@dataclass
class Result:
    stdout: str
    stderr: str
    paths: list[Path]

    @cached_property
    def segment(self):
        [path] = self.paths
        return Segment(path)

    @cached_property
    def state(self):
        return self.segment.read_state(alive=False)


class Runner:
    def __init__(self, build, env):
        self.build = build
        self.folder = Path(env["APEX_DIR"], f"apex-{os.geteuid()}")
        search_path = os.pathsep.join(map(str, [build.simulator, build.folder]))
        self.env = {**env, **SANITIZER_OPTIONS, "LD_LIBRARY_PATH": search_path}

    def segment_paths(self):
        return sorted(self.folder.glob("*.apex"))

    def start(self, case, *arguments, mode="always", **variables):
        """`case` is PROGRAM.NAME. A variable set to None is left out."""
        program, name = case.split(".")
        env = dict(self.env)
        if mode != "plain":
            env |= {"LD_PRELOAD": str(self.build.shim), "APEX_RUN": "test", "EXPECT_SEGMENT": "1"}
        env |= MODES[mode] | variables
        return self.spawn(
            [self.build.program(program), name, *map(str, arguments)],
            {name: str(value) for name, value in env.items() if value is not None},
        )

    def spawn(self, command, env):
        return subprocess.Popen(
            command,
            env=env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            preexec_fn=fix_addresses if self.build.sanitize else None,
        )

    def finish(self, process, silent=True):
        stdout, stderr = process.communicate("\n")
        assert process.returncode == 0, f"exit {process.returncode} (-14 is a deadlock)\n{stderr}"
        assert not (silent and stderr), stderr
        return Result(stdout, stderr, self.segment_paths())

    def __call__(self, case, *arguments, silent=True, **options):
        return self.finish(self.start(case, *arguments, **options), silent)
