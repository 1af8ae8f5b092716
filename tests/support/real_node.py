"""A real kubelet and containerd, in namespaces and cgroups of their own, that join the test cluster."""

import base64
import json
import os
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from moorage.kube.errors import StatusError
from moorage.lab import programs
from moorage.lab.processes import Process
from moorage.lab.shaped import NODE
from tests.support.cluster import PATHS
from tests.support.needs import need, need_root
from tests.support.waiting import eventually

SCRIPTS = Path(__file__).parent.parent / "node"
REPORT = "grep _allowed_list /proc/self/status | cut -f2 | xargs"


def built(name, script):
    """The folder of the cache that the script fills."""
    need_root("debootstrap", "unshare")
    with programs.fetching(folder := programs.cache_directory() / name) as needed:
        if needed:
            subprocess.run(["bash", SCRIPTS / script, folder], check=True, stdout=subprocess.DEVNULL)
    return folder


def rootfs():
    return built("node-1", "build-rootfs.sh")


def share(folder, plane, host, kubelet_settings=""):
    """What a node needs to join. `host` is the machine's loopback as the node sees it."""
    config = json.loads(plane.kubeconfig.read_text())
    authority = base64.b64encode((plane.directory / "apiserver.crt").read_bytes()).decode()
    server = {"server": f"https://{host}:{plane.port}", "certificate-authority-data": authority}
    config["clusters"][0]["cluster"] = server | {"tls-server-name": "kubernetes"}
    folder.mkdir(parents=True)
    (folder / "kubeconfig").write_text(json.dumps(config))
    (folder / "kubelet.yaml").write_text(kubelet_settings)
    return folder


def running(manifest, first="true"):
    """The pod writes what `first` prints, then where its first command ran, and then keeps writing where it runs."""
    name = manifest["metadata"]["name"]
    script = f"""start=$({REPORT}); {{ {first}; }} >/shared/{name}.said 2>&1; echo $start >/shared/{name}.first
        trap exit TERM; cd /shared
        while true; do {REPORT} >{name}.draft; mv {name}.draft {name}.now; sleep 0.5; done"""
    manifest["spec"] |= {
        "volumes": [{"name": "shared", "hostPath": {"path": "/shared"}}],
        "terminationGracePeriodSeconds": 1,
    }
    manifest["spec"]["containers"][0] |= {
        "image": "localhost/busybox:1",
        "imagePullPolicy": "Never",
        "command": ["sh", "-c", script],
        "volumeMounts": [{"name": "shared", "mountPath": "/shared"}],
    }
    return manifest


class Pods:
    """Reads what `running` pods write: their CPUs, a space, and their memory's zones."""

    def __init__(self, cluster, shared, seconds=60):
        self.cluster, self.shared, self.seconds = cluster, shared, seconds

    def read(self, name):
        with suppress(FileNotFoundError):
            return (self.shared / name).read_text().strip()
        return ""

    async def start(self, manifest, first="true"):
        await self.cluster.create(running(manifest, first))
        return await eventually(lambda: self.read(f"{manifest['metadata']['name']}.first"), self.seconds)

    async def runs_on(self, name, where):
        (self.shared / f"{name}.now").unlink(missing_ok=True)
        await eventually(lambda: self.read(f"{name}.now") == where, self.seconds)

    async def topology(self):
        async def probe():
            with suppress(StatusError):
                return await self.cluster.get(f"{PATHS['NodeResourceTopology']}/{NODE}")

        return await eventually(probe, self.seconds)


def quotas(node, answer):
    """Those that a Guaranteed pod and its containers have."""
    folder = node.root / f"sys/fs/cgroup/cpu/kubepods/pod{answer.manifest['metadata']['uid']}"
    return [quota for file in folder.rglob("cpu.cfs_quota_us") if (quota := int(file.read_text())) > 0]


class Sandbox:
    def __init__(self, process):
        self._process = process

    def find(self, name):
        with suppress(psutil.NoSuchProcess):
            return next(
                (each for each in psutil.Process(self._process.pid).children(True) if each.name() == name), None
            )

    async def root(self):
        return Path(f"/proc/{(await eventually(lambda: self.find('tini'))).pid}/root")

    def run(self, *command, check=True):
        """In its namespaces, and with none of this machine's environment."""
        enter = "nsenter", f"--target={self.find('tini').pid}", "--all", "--root", "--wd"
        words = [*enter, "env", "-i", "HOME=/root", "PATH=/usr/sbin:/usr/bin", *map(str, command)]
        done = subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
        assert done.returncode == 0 or not check, done.stdout + done.stderr
        return done.stdout


@contextmanager
def own_cgroups(name):
    """A child of this process's cgroup in each v1 hierarchy."""
    lines = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    folders = [
        Path("/sys/fs/cgroup", kind.removeprefix("name="), path.lstrip("/"), name) for _, kind, path in lines if kind
    ]
    need(folders, "cgroup v1")
    try:
        for folder in folders:
            folder.mkdir()
            for setting in (each for each in ("cpuset.cpus", "cpuset.mems") if (folder / each).exists()):
                (folder / setting).write_text((folder.parent / setting).read_text())
        yield folders
    finally:
        deadline = time.monotonic() + 30
        while (left := [each for each in folders if each.exists()]) and time.monotonic() < deadline:
            for folder, _, _ in (each for top in left for each in os.walk(top, topdown=False)):
                with suppress(OSError):  # until its processes have gone
                    Path(folder).rmdir()
            time.sleep(0.05)


@contextmanager
def machine(name, namespace, root, state, *arguments):
    """Runs sandbox.sh in that network namespace. `arguments` are its own from FROM on."""
    with own_cgroups(f"moorage-{name}-{os.getpid()}") as cgroups:

        def enter():
            namespace.enter()
            for folder in cgroups:
                (folder / "cgroup.procs").write_text("0")

        unshare = "unshare --mount --propagation=private --cgroup --ipc --uts --pid --fork --kill-child"
        command = [*unshare.split(), "bash", SCRIPTS / "sandbox.sh", root, state, *arguments]
        process = Process(f"the {name}", command, state / f"{name}.log", enter)
        try:
            yield Sandbox(process)
        finally:
            process.stop(grace_seconds=0)
            for log in (process.log, *(state / "shared").glob("*.log")):
                print(f"--- {log.name}", *log.read_text().splitlines()[-15:], sep="\n")


def sandbox(plane, host, state):
    """`host` is a node of the lab's wiring."""
    kubelet = plane.programs / "kubelet", "/usr/bin/kubelet"
    return machine("node", host.namespace, rootfs(), state, *kubelet, "run-node.sh", NODE, host.ipv4, "2s")
