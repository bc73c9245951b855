"""Everything that `apex run` changes in a job's environment."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from apex_gpu.errors import ApexError
from apex_gpu.job.features import OFF_BY_DEFAULT, choose_features
from apex_gpu.job.loader import loadable
from apex_gpu.job.startup import original_environment
from apex_gpu.paths import SHIM, SIMULATOR
from apex_gpu.ring.vocabulary import ON_BY_DEFAULT

# Without it, a program built with ASan refuses to start behind any preloaded library.
ASAN_OPTION = "verify_asan_link_order=0"
# mimalloc renamed this option in 2.1.
MIMALLOC_LARGE_PAGES = ("MIMALLOC_ALLOW_LARGE_OS_PAGES", "MIMALLOC_LARGE_OS_PAGES")
MIMALLOC_ADVICE = (
    "install it (Debian, Ubuntu: `apt install libmimalloc-dev`; Fedora, conda-forge: `mimalloc`) "
    "or set APEX_MIMALLOC to the library"
)
# systemd means its sockets and its watchdog for the process that these name.
PID_VARIABLES = ("LISTEN_PID", "WATCHDOG_PID")


def find_mimalloc(env: Mapping[str, str]) -> str | None:
    if chosen := env.get("APEX_MIMALLOC"):
        if not os.path.isfile(chosen):
            raise ApexError(f"APEX_MIMALLOC: {chosen} is not a file")
        return loadable(Path(chosen).absolute())
    from ctypes.util import find_library

    return find_library("mimalloc")


def with_simulator(env: Mapping[str, str]) -> dict[str, str]:
    search_path = filter(None, [loadable(SIMULATOR), env.get("LD_LIBRARY_PATH")])
    return {**env, "LD_LIBRARY_PATH": ":".join(search_path)}


def job_environment(
    base: Mapping[str, str], run_id: str | None, features: frozenset[str], observe: bool
) -> dict[str, str]:
    env = {**base, "APEX_RUN": run_id} if run_id else dict(base)
    for name, differing in (
        ("APEX_DISABLE", ON_BY_DEFAULT - features),
        ("APEX_ENABLE", OFF_BY_DEFAULT & features),
    ):
        if differing or name in env:
            env[name] = ",".join(sorted(differing))
    if env.get("APEX_DIR"):
        env["APEX_DIR"] = os.path.abspath(env["APEX_DIR"])
    if observe:
        env["APEX_OBSERVE"] = "1"
    preload(env, loadable(SHIM))
    # The last setting wins, so the user's go after it.
    env["ASAN_OPTIONS"] = ":".join(filter(None, [ASAN_OPTION, env.get("ASAN_OPTIONS")]))
    if "malloc" in features and env.get("APEX_OBSERVE") != "1":
        use_mimalloc(env)
    return env


def with_own_pid(env: Mapping[str, str], supervisor_pid: int) -> dict[str, str]:
    """For the job's process to call: what named the supervisor was meant for the job."""
    names = [name for name in PID_VARIABLES if env.get(name) == str(supervisor_pid)]
    return {**env, **dict.fromkeys(names, str(os.getpid()))}


def preload(env: dict[str, str], library: str) -> None:
    """Goes after the user's libraries, as a sanitizer must be first, and replaces another copy."""
    name = os.path.basename(library)
    present = re.findall(r"[^ :]+", env.get("LD_PRELOAD", ""))
    others = [each for each in present if os.path.basename(each) != name]
    env["LD_PRELOAD"] = ":".join([*others, library])


def use_mimalloc(env: dict[str, str]) -> None:
    library = find_mimalloc(env)
    if library is None:
        raise ApexError(f"the malloc feature needs mimalloc: {MIMALLOC_ADVICE}")
    preload(env, library)
    env.setdefault("PYTHONMALLOC", "malloc")
    if env.keys().isdisjoint(MIMALLOC_LARGE_PAGES):
        env.update(dict.fromkeys(MIMALLOC_LARGE_PAGES, "1"))


@dataclass(frozen=True)
class JobSettings:
    """The options that `run`, `compare` and `kernel` share."""

    observe: bool = False
    disable: Sequence[str] = ()
    enable: Sequence[str] = ()
    simulate: bool = False

    def environment(self, run_id: str | None = None) -> dict[str, str]:
        """With no `run_id`, the job joins the `apex run` that this process is under, if any."""
        base = original_environment()
        features = choose_features(base, self.enable, self.disable)
        env = job_environment(base, run_id, features, self.observe)
        return with_simulator(env) if self.simulate else env

    def as_options(self) -> list[str]:
        return [
            *["--observe"] * self.observe,
            *(f"--disable={each}" for each in self.disable),
            *(f"--enable={each}" for each in self.enable),
            *["--simulate"] * self.simulate,
        ]
