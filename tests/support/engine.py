"""A Docker engine in namespaces of its own, with no way out, and what the Dockerfile needs to be built there."""

import asyncio
import hashlib
import json
import shutil
import subprocess
import sys
import tomllib
from contextlib import closing, contextmanager
from pathlib import Path

import yaml

from moorage.lab import programs
from moorage.lab.namespaces import Namespace
from tests.support.real_node import built, machine, rootfs
from tests.support.waiting import eventually

ROOT = Path(__file__).parents[2]
BASE = "base:local"
IMAGE = "moorage:local"
NATS_IMAGE = yaml.safe_load((ROOT / "deploy/compose/compose.yaml").read_text())["services"]["nats"]["image"]

_PYTHON = "3.13"
_PLATFORMS = "manylinux2014_x86_64", *(f"manylinux_2_{minor}_x86_64" for minor in range(17, 42))


def wheels():
    """Of all that the Dockerfile installs, for the base's Python."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    wanted = [*project["project"]["dependencies"], *project["project"]["optional-dependencies"]["lab"]]
    wanted += project["build-system"]["requires"]
    digest = hashlib.sha256(repr((wanted, (ROOT / "constraints.txt").read_text())).encode()).hexdigest()
    with programs.fetching(folder := programs.cache_directory() / f"wheels-{digest[:12]}") as needed:
        if needed:
            download = f"pip download --quiet --only-binary=:all: --python-version={_PYTHON}".split()
            download += [f"--platform={each}" for each in _PLATFORMS]
            where = f"--constraint={ROOT / 'constraints.txt'}", f"--dest={folder}"
            subprocess.run([sys.executable, "-m", *download, *where, *wanted], check=True)
    return folder


def lab_programs():
    server = hashlib.sha256(programs.nats_server().read_bytes()).hexdigest()
    folder = programs.cache_directory() / f"lab-{programs.KUBERNETES_VERSION}-{server[:12]}"
    with programs.fetching(folder) as needed:
        if needed:
            programs.gather(folder / "bin")
    return folder / "bin"


def inside(path):
    return f"/cache/{path.relative_to(programs.cache_directory())}"


class Engine:
    def __init__(self, box, namespace, shared):
        self.box, self.namespace, self.shared = box, namespace, shared
        self.arguments = {"BASE": BASE, "PIP_NO_INDEX": "1"}
        self.contexts = {"wheels": inside(wheels()), "programs": inside(lab_programs())}

    def docker(self, *arguments, check=True):
        return self.box.run("docker", *arguments, check=check)

    def build(self):
        """The default target, as docs/compose.md has it."""
        flags = [f"--build-arg={name}={value}" for name, value in self.arguments.items()]
        flags += [f"--build-context={name}={value}" for name, value in self.contexts.items()]
        self.docker("build", f"--tag={IMAGE}", *flags, "/shared/source")

    def stand_in_for_nats(self):
        """No registry is in reach, so the tests' own nats-server and busybox's wget take the name of NATS's image."""
        (folder := self.shared / "nats-image").mkdir()
        shutil.copy(programs.nats_server(), folder / "nats-server")
        shutil.copy(rootfs() / "usr/bin/busybox", folder / "wget")
        (folder / "Dockerfile").write_text(f"FROM {BASE}\nCOPY nats-server wget /usr/local/bin/\n")
        self.docker("build", f"--tag={NATS_IMAGE}", "/shared/nats-image")

    def compose(self, *arguments):
        """The real file, with only the builds' sources added."""
        build = {"build": {"args": self.arguments, "additional_contexts": self.contexts}}
        (self.shared / "offline.yaml").write_text(json.dumps({"services": {"lab": build, "watcher": build}}))
        files = "--file=/shared/source/deploy/compose/compose.yaml", "--file=/shared/offline.yaml"
        return self.docker("compose", *files, *arguments)


@contextmanager
def docker_engine(state):
    root, base = built("engine-1", "build-engine.sh"), built("base-1", "build-base.sh") / "base.tar"
    shutil.copytree(ROOT, state / "shared/source", ignore=shutil.ignore_patterns(".venv", ".git", ".*_cache"))
    cache = programs.cache_directory(), "/cache"
    try:
        with closing(Namespace()) as network, machine("engine", network, root, state, *cache, "run-engine.sh") as box:
            engine = Engine(box, network, state / "shared")
            asyncio.run(
                eventually(lambda: box.find("dockerd") and "Server Version" in engine.docker("info", check=False))
            )
            engine.docker("import", inside(base), BASE)
            yield engine
    finally:
        shutil.rmtree(state, ignore_errors=True)  # over a gigabyte, which pytest would keep
