"""Moorage as users get it: installed outside the checkout."""

import os
import shutil
import subprocess
import sys

import pytest


def run(*command, **options):
    result = subprocess.run([str(part) for part in command], capture_output=True, text=True, check=False, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.timeout(600)
@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.long)])
def test_the_demo_runs_when_installed(source, pytestconfig, tmp_path):
    root, copy, venv = pytestconfig.rootpath, tmp_path / "source", tmp_path / "venv"
    shutil.copytree(root, copy, ignore=shutil.ignore_patterns(".*", "__pycache__", "dist"))
    if source == "wheel":
        run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, copy)
        url = next(tmp_path.glob("moorage-*.whl")).as_uri()
    else:
        git = ("git", "-C", copy, "-c", "user.name=test", "-c", "user.email=test@example.com")
        for command in (["init"], ["add", "."], ["commit", "--message=test"]):
            run(*git, *command)
        url = f"git+file://localhost{copy}"
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    pip = (sys.executable, "-m", "pip", "--python", venv / "bin/python")
    run(*pip, "install", "--no-compile", "--constraint", root / "constraints.txt", f"moorage[lab] @ {url}")
    shutil.rmtree(copy)

    environment = os.environ | {"XDG_STATE_HOME": str(tmp_path), "COLUMNS": "200"}
    output = " ".join(run(venv / "bin/moorage", "demo", "--once", cwd=tmp_path, env=environment).split())
    assert "default/encoder-2 SingleNUMANode zone 1 CPUs 8-12" in output
    assert "default/encoder-3 is Pending" in output


def test_help_and_the_services_that_need_no_numpy_do_not_import_it():
    probe = "import sys, moorage.cli.main; print(sorted({'nats', 'aiohttp'} & sys.modules.keys()))"
    probe += "; import moorage.cli._hosting.services; print('numpy' in sys.modules)"
    assert run(sys.executable, "-c", probe).split() == ["[]", "False"]
