"""Finds the real programs that the lab runs. They are fetched on first use and cached."""

import asyncio
import fcntl
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from moorage.lab import _debian as debian
from moorage.lab.errors import LabError

KUBERNETES_VERSION = "1.34.3"
NATS_VERSION = "2.15"
"""The minor version of nats-server that the chart and the compose file ship, and that the tests run on."""
OLDEST_NATS_VERSION = "2.9"
"""The oldest minor version of nats-server that Moorage supports."""
_CONDA_PACKAGES = (
    f"kubernetes-server=={KUBERNETES_VERSION}",
    f"kubernetes-client=={KUBERNETES_VERSION}",
    "etcd==3.4.16",
)
_HELM_VERSION = "4.2.0"
KUBERNETES_PROGRAMS = ("etcd", "kube-apiserver", "kube-controller-manager", "kubectl")


def cache_directory() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "moorage"
    return Path(os.environ.get("MOORAGE_CACHE_DIR") or default).absolute()


def kubernetes() -> Path:
    """The folder that holds etcd, kubectl and the kube-* programs, from conda-forge."""
    prefix = cache_directory() / f"kubernetes-{KUBERNETES_VERSION}"
    with fetching(prefix) as needed:
        if needed:
            _say(f"Fetching Kubernetes {KUBERNETES_VERSION} and etcd (160 MB) into {prefix}")
            _from_conda(prefix, "Kubernetes", _CONDA_PACKAGES)
    return prefix / "bin"


def helm() -> Path:
    prefix = cache_directory() / f"kubernetes-helm-{_HELM_VERSION}"
    with fetching(prefix) as needed:
        if needed:
            _say(f"Fetching Helm {_HELM_VERSION} into {prefix}")
            _from_conda(prefix, "Helm", (f"kubernetes-helm=={_HELM_VERSION}",))
    return prefix / "bin/helm"


def nats_server() -> Path:
    """A nats-server of `NATS_VERSION` or newer: the one on PATH, or else Debian testing's.

    A machine that has neither gets an older one, and is told so. MOORAGE_NATS_SERVER names a program to take
    instead, whatever its version.
    """
    if named := os.environ.get("MOORAGE_NATS_SERVER"):
        if not (found := shutil.which(named)):
            raise LabError(f"MOORAGE_NATS_SERVER is {named}, which is not a program")
        return Path(found).absolute()
    if (found := shutil.which("nats-server")) and nats_version(Path(found)) >= minor(NATS_VERSION):
        return Path(found)
    try:
        return _nats_from_suite("testing", NATS_VERSION)
    except LabError as error:
        program = _from_debian("nats-server", f"install version {OLDEST_NATS_VERSION} or newer on PATH")
        if nats_version(program) < minor(OLDEST_NATS_VERSION):
            raise LabError(
                f"{program} is older than {OLDEST_NATS_VERSION}; put a newer one on PATH ({error})"
            ) from None
        _say(f"Using {program}, which may be older than the tested nats-server {NATS_VERSION}: {error}")
        return program


def oldest_nats_server() -> Path:
    """A nats-server of `OLDEST_NATS_VERSION`, which is Debian 12's."""
    return _nats_from_suite("bookworm", OLDEST_NATS_VERSION)


def nats_version(program: Path) -> tuple[int, int]:
    """The major and minor version that a nats-server prints; (0, 0) if it does not run or prints none."""
    try:
        return minor(subprocess.run([program, "--version"], capture_output=True, text=True, check=False).stdout)
    except OSError:
        return 0, 0


def minor(text: str) -> tuple[int, int]:
    """The major and minor number of the first version in the text; (0, 0) if it has none."""
    found = re.search(r"(\d+)\.(\d+)", text)
    return (int(found[1]), int(found[2])) if found else (0, 0)


def _nats_from_suite(suite: str, version: str) -> Path:
    """Unpacks a Debian suite's nats-server, which must run here and be of that version or newer."""
    prefix = cache_directory() / f"nats-server-{version}"
    with fetching(prefix) as needed:
        if needed:
            _say(f"Fetching nats-server from Debian {suite} into {prefix}")
            debian.unpack(("nats-server",), prefix, suite)
            if nats_version(_unpacked("nats-server", prefix)) < minor(version):
                raise LabError(f"the nats-server of Debian {suite} does not run here, or is older than {version}")
    return _unpacked("nats-server", prefix)


def prometheus() -> Path:
    return _from_debian("prometheus", "install it on PATH")


def promtool() -> Path:
    """Finds or fetches promtool. Until Debian 13 it was a part of the package prometheus."""
    return _from_debian("promtool", "install it on PATH", "prometheus")


def _from_debian(program: str, advice: str, *other_packages: str) -> Path:
    """The program on PATH, or else Debian's, which is unpacked without root."""
    if found := shutil.which(program):
        return Path(found)
    prefix = cache_directory() / program
    with fetching(prefix) as needed:
        if needed:
            if not shutil.which("apt-get"):
                raise LabError(f"{program} is not on PATH; {advice}")
            _say(f"Fetching Debian's {program} into {prefix}")
            try:
                debian.unpack((program, *other_packages), prefix)
            except LabError as error:
                raise LabError(f"{error}; {advice}") from None
    return _unpacked(program, prefix)


def _unpacked(program: str, prefix: Path) -> Path:
    for path in prefix.glob(f"usr/*bin/{program}"):
        return path
    raise LabError(f"{prefix} holds no {program}; delete that folder to fetch it again")


def gather(folder: Path) -> None:
    """Copies the programs that `moorage lab` and its NATS need into one folder, unless they are there."""
    folder.mkdir(parents=True, exist_ok=True)
    for name in (*KUBERNETES_PROGRAMS, "nats-server"):
        if not (folder / name).exists():
            shutil.copy(kubernetes() / name if name in KUBERNETES_PROGRAMS else nats_server(), folder)


@contextmanager
def fetching(prefix: Path) -> Iterator[bool]:
    """Yields whether `prefix` has yet to be fetched. Only a fetch that succeeds counts, and only one runs at a time."""
    done = prefix / ".complete"
    if done.exists():
        yield False
        return
    try:
        prefix.parent.mkdir(parents=True, exist_ok=True)
        with (prefix.parent / f"{prefix.name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if needed := not done.exists():
                shutil.rmtree(prefix, ignore_errors=True)
            yield needed
            done.touch()
    except OSError as error:
        raise LabError(f"cannot fetch into {prefix}: {error}; MOORAGE_CACHE_DIR names another folder") from None


def _from_conda(prefix: Path, what: str, packages: tuple[str, ...]) -> None:
    """Installs in a thread of its own, since the caller's may already run an event loop."""
    with ThreadPoolExecutor(1) as thread:
        thread.submit(asyncio.run, _install_from_conda(prefix, what, packages)).result()


async def _install_from_conda(prefix: Path, what: str, packages: tuple[str, ...]) -> None:
    try:
        import rattler
    except ImportError:
        raise LabError(
            f"fetching {what} needs the extra 'lab': install Moorage with [lab], or pip install py-rattler"
        ) from None
    try:
        with tempfile.TemporaryDirectory(dir=prefix.parent) as downloads:
            records = await rattler.solve(["conda-forge"], packages, virtual_packages=rattler.VirtualPackage.detect())
            await rattler.install(records, prefix, cache_dir=Path(downloads), show_progress=True)
    except Exception as error:  # rattler's errors share no base class
        raise LabError(f"cannot fetch {what} from conda-forge: {' '.join(str(error).split())}") from None


def _say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


if __name__ == "__main__":
    try:
        gather(Path(sys.argv[1]))
    except LabError as error:
        sys.exit(str(error))
