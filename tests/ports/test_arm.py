"""The shim and the simulator, built for aarch64 and run under qemu-user. An emulator on x86 keeps
x86's memory order, so this says nothing about Arm's weaker one."""

import os
import shlex
import shutil
import subprocess
import sys

import pytest

from shim.harness import Build, Runner, build_native
from shim.test_cases import cases_of, check_case
from shim.test_loading import check_exports, readelf

COMPILER, EMULATOR = "aarch64-linux-gnu-gcc", "qemu-aarch64"
# Pointer authentication by the architecture's own cipher is very slow to emulate.
EMULATOR_OPTIONS = ["-L", "/usr/aarch64-linux-gnu", "-cpu", "max,pauth-impdef=on"]
# qemu-user has no ptrace, and cannot exec an emulated program.
IMPOSSIBLE = {"inline.a_debugger", "process.exec_starts_afresh"}
LOADER_CASES = cases_of("entry", "no_driver", "early")
# A processor's own code is all in the loader, so these only show that long argument lists, the
# clock and thread-local state work too.
OTHER_CASES = cases_of("blas", "inline", "process")

pytestmark = pytest.mark.skipif(
    not (shutil.which(COMPILER) and shutil.which(EMULATOR)),
    reason="needs gcc-aarch64-linux-gnu and qemu-user",
)


class EmulatedRunner(Runner):
    def __init__(self, build, env, page_bytes):
        super().__init__(build, env)
        self.emulator = [EMULATOR, *EMULATOR_OPTIONS, "-p", str(page_bytes)]

    def spawn(self, command, env):
        preload = ["-E", f"LD_PRELOAD={env.pop('LD_PRELOAD')}"] if "LD_PRELOAD" in env else []
        return super().spawn([*self.emulator, *preload, *command], env)


class ProtectedBuild(Build):
    """Programs that sign their return addresses, as newer distributions' do."""

    def _compile(self, name, arguments, links=()):
        # Debian 12's start files would give dlsym an unsigned ending to return through.
        own = ["-nostartfiles"] if name.startswith("liblayer") else []
        return super()._compile(name, [*arguments, "-mbranch-protection=standard", *own], links)


def cross_build(folder, *options, flags=()):
    env = os.environ | {"CC": shlex.join([COMPILER, *flags])}
    subprocess.run([sys.executable, build_native.__file__, folder, *options], env=env, check=True)


@pytest.fixture(scope="module")
def plain_build(tmp_path_factory):
    folder = tmp_path_factory.mktemp("arm")
    cross_build(folder)
    return Build(folder, native=folder, compiler=[COMPILER])


@pytest.fixture(scope="module")
def protected_build(tmp_path_factory, plain_build):
    """The loader enforces landing pads only if every part of the shim has them. Debian 12's start
    files and libgcc do not, so this one does without them."""
    folder = tmp_path_factory.mktemp("arm-protected")
    handle = folder / "handle.o"
    source = b'__attribute__((visibility("hidden"))) void *__dso_handle = &__dso_handle;'
    command = [COMPILER, "-mbranch-protection=standard", "-xc", "-c", "-", "-o", handle]
    subprocess.run(command, input=source, check=True)
    flags = ["-nostartfiles", "-mno-outline-atomics", f"-Wl,{handle},-z,force-bti"]
    cross_build(folder, "--only", "shim", flags=flags)
    (folder / "sim").symlink_to(plain_build.simulator)
    assert any("BTI" in line for line in readelf("--notes", folder / "libapex.so"))
    return ProtectedBuild(folder, native=folder, compiler=[COMPILER])


def test_exports(plain_build):
    check_exports(plain_build.shim)


def test_the_stubs_declare_landing_pads_and_no_guarded_stack(tmp_path):
    build_native.generate_entries(tmp_path)
    source = build_native.NATIVE / "intercept"
    command = [COMPILER, f"-I{source}", f"-I{tmp_path}", "-c", source / "loader/stubs.S"]
    subprocess.run(command, cwd=tmp_path, check=True)
    notes = readelf("--notes", tmp_path / "stubs.o")
    assert any(line.endswith("AArch64 feature: BTI") for line in notes)


@pytest.mark.parametrize("case", [c for c in LOADER_CASES + OTHER_CASES if c not in IMPOSSIBLE])
def test_with_large_pages(plain_build, sim_env, case):
    check_case(EmulatedRunner(plain_build, sim_env, page_bytes=65536), case)


def test_inline_launches_are_all_counted(protected_build, sim_env):
    """Most of these take a route of their own through the stubs."""
    run = EmulatedRunner(protected_build, sim_env, page_bytes=4096)
    state = run("ring.a_short_program", mode="default").state
    assert state.inline_launches == {"few_launches": 401}


@pytest.mark.parametrize("case", LOADER_CASES)
def test_with_branch_protection(protected_build, sim_env, case):
    check_case(EmulatedRunner(protected_build, sim_env, page_bytes=4096), case)
