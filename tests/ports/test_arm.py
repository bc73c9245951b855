"""The shim and the simulator, built for aarch64 and run under qemu-user. An emulator on x86 keeps
x86's memory order, so this says nothing about Arm's weaker one."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from shim.harness import Build, Runner, build_native
from shim.test_cases import cases_of, check_case
from shim.test_loading import check_exports

COMPILER, EMULATOR = "aarch64-linux-gnu-gcc", "qemu-aarch64"
# Pointer authentication by the architecture's own cipher is very slow to emulate.
EMULATOR_OPTIONS = ["-L", "/usr/aarch64-linux-gnu", "-cpu", "max,pauth-impdef=on"]
# qemu-user has no ptrace, cannot exec an emulated program, and keeps the faults' signals itself.
IMPOSSIBLE = {"inline.a_debugger", "process.exec_starts_afresh"}
IMPOSSIBLE |= {"process.the_thread_takes_no_fault_that_is_sent"}
LOADER_CASES = cases_of("entry", "no_driver", "early", "start_up")
# A processor's own code is all in the loader, so these only show that long argument lists, the
# clock and thread-local state work too.
OTHER_CASES = cases_of("blas", "inline", "process")

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not (shutil.which(COMPILER) and shutil.which(EMULATOR)),
        reason="needs gcc-aarch64-linux-gnu and qemu-user",
    ),
]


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


@pytest.fixture(scope="module")
def plain_build(tmp_path_factory):
    folder = tmp_path_factory.mktemp("arm")
    env = os.environ | {"CC": COMPILER}
    subprocess.run([sys.executable, build_native.__file__, folder], env=env, check=True)
    return Build(folder, native=folder, compiler=[COMPILER])


@pytest.fixture(scope="module")
def protected_build(tmp_path_factory, plain_build):
    folder = tmp_path_factory.mktemp("arm-protected")
    return ProtectedBuild(folder, native=plain_build.native, compiler=[COMPILER])


def test_exports(plain_build):
    check_exports(plain_build.shim)


def test_a_stub_starts_with_instructions_that_ucx_can_relocate(plain_build):
    """It overwrites four, and knows moves between registers but no landing pad."""
    command = ["aarch64-linux-gnu-objdump", "--disassemble", plain_build.shim]
    listing = subprocess.check_output(command, text=True)
    stub = re.split(r"<cu\w+@APEX_DRIVER>:\n", listing)[1]
    assert re.findall(r":\t\w{8} \t(\w+)", stub)[:4] == ["mov"] * 4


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
