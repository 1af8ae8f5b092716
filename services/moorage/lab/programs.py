"""Finds the real programs that the lab runs. They are fetched on first use and cached."""

import asyncio
import fcntl
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from moorage.lab.errors import LabError

KUBERNETES_VERSION = "1.34.3"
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
            asyncio.run(_install_from_conda(prefix, "Kubernetes", _CONDA_PACKAGES))
    return prefix / "bin"


def helm() -> Path:
    prefix = cache_directory() / f"kubernetes-helm-{_HELM_VERSION}"
    with fetching(prefix) as needed:
        if needed:
            _say(f"Fetching Helm {_HELM_VERSION} into {prefix}")
            asyncio.run(_install_from_conda(prefix, "Helm", (f"kubernetes-helm=={_HELM_VERSION}",)))
    return prefix / "bin/helm"


def nats_server() -> Path:
    return _from_debian("nats-server", "install version 2.9 or newer on PATH")


def promtool() -> Path:
    """Until Debian 13 it was a part of the package prometheus."""
    return _from_debian("promtool", "install it on PATH", "prometheus")


def _from_debian(program: str, advice: str, *other_packages: str) -> Path:
    """The one on PATH, or else Debian's, which is unpacked without root."""
    if found := shutil.which(program):
        return Path(found)
    prefix = cache_directory() / program
    with fetching(prefix) as needed:
        if needed:
            if not shutil.which("apt-get"):
                raise LabError(f"{program} is not on PATH; {advice}")
            _say(f"Fetching Debian's {program} into {prefix}")
            try:
                _unpack_debian_package((program, *other_packages), prefix)
            except subprocess.CalledProcessError as error:
                cause = " ".join(error.stderr.strip().splitlines()[-2:])
                raise LabError(f"cannot fetch {program}: {cause}; {advice}") from None
    return next(prefix.glob(f"usr/*bin/{program}"))


def gather(folder: Path) -> None:
    """Copies those that `moorage lab` and its NATS need into one folder, unless they are there."""
    folder.mkdir(parents=True, exist_ok=True)
    for name in (*KUBERNETES_PROGRAMS, "nats-server"):
        if not (folder / name).exists():
            shutil.copy(kubernetes() / name if name in KUBERNETES_PROGRAMS else nats_server(), folder)


@contextmanager
def fetching(prefix: Path) -> Iterator[bool]:
    """Yields whether there is work to do. Only a fetch that ends well counts, and only one runs at a time."""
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
    except Exception as error:  # its errors share no base class
        raise LabError(f"cannot fetch {what} from conda-forge: {' '.join(str(error).split())}") from None


def _unpack_debian_package(names: tuple[str, ...], prefix: Path) -> None:
    """The first that exists. With package lists of its own: a fresh machine has none, and only root may update them."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "lists/partial").mkdir(parents=True)
        apt = ["apt-get", "-q", "-o", f"Dir::State::Lists={folder}/lists", "-o", f"Dir::Cache={folder}"]
        run = partial(subprocess.run, cwd=folder, capture_output=True, text=True, check=True)
        run([*apt, "update"])
        for name in names:
            if run([*apt, "download", name], check=name == names[-1]).returncode == 0:
                break
        run(["dpkg", "-x", next(Path(folder).glob("*.deb")), prefix])


def _say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


if __name__ == "__main__":
    try:
        gather(Path(sys.argv[1]))
    except LabError as error:
        sys.exit(str(error))
