"""The wheel that `make wheel` builds: what it holds, how it installs, and its shim."""

import json
import os
import platform
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from shim.harness import Build, Runner, build_native
from shim.test_cases import cases_of, check_case
from shim.test_loading import check_exports, readelf

ROOT = Path(__file__).resolve().parents[2]
PIP_INSTALL = [sys.executable, "-m", "pip", "install", "--quiet", "--no-index"]
# conda-forge's sysroot package, which .ci/run puts here.
OLD_GLIBC = Path(sys.prefix, "glibc-2.28", f"{platform.machine()}-conda-linux-gnu", "sysroot")
# The oldest that each release accepts, of the packages that APEX or its build names too.
PYTORCH_PINS = {
    "2.10-cuda12": {"cuda_bindings": "12.9.4", "typing_extensions": "4.10.0"},
    "2.11-cuda13": {
        "cuda_bindings": "13.0.3",
        "nvidia_cuda_runtime": "13.0.96",
        "typing_extensions": "4.10.0",
    },
}

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    source = folder / "my source"
    shutil.copytree(
        ROOT, source, ignore=shutil.ignore_patterns(".*", "build", "dist", "*.egg-info")
    )
    subprocess.run([sys.executable, "scripts/build_wheel.py", "dist"], cwd=source, check=True)
    (built,) = source.glob("dist/*")
    return built


@pytest.fixture(scope="module")
def site(wheel, tmp_path_factory):
    """Where the wheel is installed, with no compiler or any other program to be found."""
    folder = tmp_path_factory.mktemp("my site")
    command = [*PIP_INSTALL, "--no-deps", "--no-compile", "--target", folder, wheel]
    subprocess.run(command, env={"PATH": str(folder)}, check=True)
    return folder


def test_it_serves_every_python_on_glibc_2_28(wheel):
    assert wheel.name.endswith(f"-cp310-abi3-manylinux_2_28_{platform.machine()}.whl")


def test_it_holds_the_whole_package_and_nothing_else(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = {name for name in archive.namelist() if not name.endswith("/")}
    package = ROOT / "apex" / "apex_gpu"
    files = [path for path in package.rglob("*") if path.is_file() and path.suffix != ".pyc"]
    # Nothing named `apex` above all, as NVIDIA's library owns that name.
    assert {name.rpartition(".data/")[2] for name in names if ".dist-info/" not in name} == {
        "scripts/apex",
        *(str(path.relative_to(package.parent)) for path in files),
    }


def test_its_libraries_search_none_of_the_builders_folders(site):
    libraries = list(site.rglob("*.so*"))
    assert len(libraries) == 4
    assert not [line for each in libraries for line in readelf("-d", each) if "PATH)" in line]
    check_exports(site / "apex_gpu/native/libapex.so")


def test_it_works_from_an_awkward_place(site, tmp_path, sim_env):
    def apex(*arguments):
        env = {**sim_env, "PYTHONPATH": str(site), "LD_LIBRARY_PATH": ""}
        command = [site / "bin/apex", *arguments]
        return subprocess.check_output(command, env=env, cwd=tmp_path, text=True)

    assert Path(apex("lib").strip()).resolve().is_relative_to(site)
    program = [sys.executable, "-m", "apex_gpu.job.demo.program", "5"]
    output = apex("run", "--simulate", "--report", "report.json", "--", *program)
    report = json.loads((tmp_path / "report.json").read_text())
    assert report["launches"] == json.loads(output)["launches"] == 205


@pytest.mark.parametrize("release", PYTORCH_PINS)
def test_it_changes_no_version_beside_pytorch(wheel, tmp_path, release):
    # These hide the versions that are really installed, APEX's own among them.
    for name, version in {**PYTORCH_PINS[release], "apex_gpu": "0"}.items():
        record = tmp_path / f"{name}-{version}.dist-info"
        record.mkdir()
        (record / "METADATA").write_text(
            f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        )
    command = [*PIP_INSTALL, "--dry-run", "--report", "-", f"{wheel}[reorder]"]
    report = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(tmp_path)})
    assert [each["metadata"]["name"] for each in json.loads(report)["install"]] == ["apex-gpu"]


@pytest.fixture(scope="module")
def build_for_old_glibc(site, tmp_path_factory):
    if not OLD_GLIBC.is_dir():
        pytest.skip("needs glibc 2.28: see .ci/run")
    libraries = OLD_GLIBC / "lib64"
    (loader,) = libraries.glob("ld-linux-*")
    compiler = [*build_native.compiler(), f"--sysroot={OLD_GLIBC}", f"-B{OLD_GLIBC}/usr/lib64"]
    compiler += [f"-L{libraries}", f"-Wl,--dynamic-linker={loader}"]
    compiler += [f"-Wl,--disable-new-dtags,-rpath={libraries}"]
    folder = tmp_path_factory.mktemp("old-glibc")
    # LD_PRELOAD cannot hold the space in the other path.
    (folder / "native").symlink_to(site / "apex_gpu/native")
    return Build(folder, native=folder / "native", compiler=compiler)


# What depends on the C library is how the shim is loaded, and what it does at fork and exit.
@pytest.mark.parametrize("case", cases_of("entry", "no_driver", "early", "start_up", "process"))
def test_its_shim_on_glibc_2_28(build_for_old_glibc, sim_env, case):
    check_case(Runner(build_for_old_glibc, sim_env), case)
