import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def test_a_wheel_built_from_the_sdist_works_from_an_awkward_place(tmp_path, sim_env):
    source, site = tmp_path / "source", tmp_path / "my site"
    shutil.copytree(
        ROOT, source, ignore=shutil.ignore_patterns(".*", "build", "dist", "*.egg-info")
    )
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, source]
    subprocess.run(build, check=True, cwd=tmp_path)
    (wheel,) = tmp_path.glob("apex_gpu-*-cp310-abi3-linux_*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site)
        names = set(archive.namelist())
    # NVIDIA's library owns the name `apex`.
    assert {name.split("/")[0] for name in names if ".dist-info/" not in name} == {"apex_gpu"}
    package = ROOT / "apex" / "apex_gpu"
    files = [path for path in package.rglob("*") if path.is_file() and path.suffix != ".pyc"]
    assert {str(path.relative_to(package.parent)) for path in files} <= names

    def apex(*arguments):
        env = {**sim_env, "PYTHONPATH": str(site), "LD_LIBRARY_PATH": ""}
        command = [sys.executable, "-m", "apex_gpu", *arguments]
        return subprocess.check_output(command, env=env, cwd=tmp_path, text=True)

    assert Path(apex("lib").strip()).resolve().is_relative_to(site)
    program = [sys.executable, "-m", "apex_gpu.demo.program", "5"]
    output = apex("run", "--simulate", "--report", "report.json", "--", *program)
    report = json.loads((tmp_path / "report.json").read_text())
    assert report["launches"] == json.loads(output)["launches"] == 205
