"""The planner benchmark of release 0.1.0 runs unchanged. Its files end in .txt, so that no tool rewrites them."""

import shutil
import subprocess
import sys

from tests.compat.names import RELEASE


def test_the_released_planner_benchmark_runs(tmp_path):
    (package := tmp_path / "loadtests").mkdir()
    (package / "__init__.py").touch()
    for file in (RELEASE / "loadtests").iterdir():
        shutil.copy(file, package / file.stem)
    command = [sys.executable, "-m", "loadtests.planner", "40", "--pods", "50"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr
    nodes, *_, pods_per_second, _ = done.stdout.splitlines()[-1].split()
    assert nodes == "40"
    assert float(pods_per_second) > 0
