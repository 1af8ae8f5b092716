"""Real etcd, kube-apiserver and kube-controller-manager, on loopback unless an address is given.

One that is started again in the same folder is the same cluster, with the same credentials.
"""

import asyncio
import base64
import json
import secrets
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from pathlib import Path

from moorage.kube.client import Client
from moorage.kube.credentials import Credentials
from moorage.kube.errors import KubeError
from moorage.lab.errors import LabError
from moorage.lab.processes import LOOPBACK, Process, free_ports

CONTROLLERS = (
    "deployment-controller",
    "disruption-controller",
    "ephemeral-volume-controller",
    "garbage-collector-controller",
    "job-controller",
    "namespace-controller",
    "persistentvolume-binder-controller",
    "persistentvolume-protection-controller",
    "persistentvolumeclaim-protection-controller",
    "replicaset-controller",
    "resourceclaim-controller",
    "statefulset-controller",
)


DRA_GATES = (
    "--feature-gates=DRAConsumableCapacity=true,DRADeviceBindingConditions=true,DRADeviceTaints=true,"
    "DRAExtendedResource=true,DRAPartitionableDevices=true"
)
ALL_OF_DRA = (DRA_GATES, "--runtime-config=resource.k8s.io/v1alpha3=true")
"""Flags of the API server, for the parts of DRA that are still off by default."""

_EVERYWHERE = "0.0.0.0"
_CERTIFIED_NAME = "kubernetes"


class ControlPlane:
    def __init__(self, programs: Path, directory: Path, address: tuple[str, int] | None = None) -> None:
        """`address` is the API server's. etcd stays on loopback."""
        self.programs = programs
        self.directory = directory
        self.kubeconfig = directory / "kubeconfig"
        self.processes: dict[str, Process] = {}
        self._etcd_port, self._peer_port, port = free_ports(3)
        self._host, self.port = address or (LOOPBACK, port)
        self._token = _kept(directory / "token", secrets.token_hex(16))

    def client(self) -> Client:
        return Client(Credentials(str(self.kubeconfig)))

    def write_kubeconfig(self, path: Path, user: dict[str, object]) -> Path:
        cluster = {
            "server": f"https://{LOOPBACK if self._host == _EVERYWHERE else self._host}:{self.port}",
            "certificate-authority": str(self.directory / "apiserver.crt"),
            "tls-server-name": _CERTIFIED_NAME,
        }
        return _write_kubeconfig(path, cluster, user)

    def share(self, path: Path, url: str) -> None:
        """Writes a kubeconfig that needs no other file, for clients that reach the API server at `url`."""
        authority = base64.b64encode((self.directory / "apiserver.crt").read_bytes()).decode()
        cluster = {"server": url, "certificate-authority-data": authority, "tls-server-name": _CERTIFIED_NAME}
        _write_kubeconfig(path, cluster, {"token": self._token})

    async def watch_over(self) -> None:
        """Waits until one of the control plane's programs has ended, and then raises."""
        while not (ended := [each for each in self.processes.values() if not each.running]):  # noqa: ASYNC110
            await asyncio.sleep(1)
        raise ended[0].failure("has ended")

    async def kubectl(self, *arguments: str) -> str:
        process = await asyncio.create_subprocess_exec(
            str(self.programs / "kubectl"),
            f"--kubeconfig={self.kubeconfig}",
            f"--cache-dir={self.directory / 'kubectl'}",
            *arguments,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
        )
        output, errors = await process.communicate()
        if process.returncode:
            raise LabError(f"kubectl {' '.join(arguments)}: {errors.decode().strip()}")
        return output.decode()

    def run(self, program: str, *arguments: str) -> Process:
        process = Process(program, [self.programs / program, *arguments], self.directory / f"{program}.log")
        self.processes[program] = process
        return process

    async def start(self, controllers: Sequence[str], flags: Sequence[str] = ALL_OF_DRA) -> None:
        self.write_kubeconfig(self.kubeconfig, {"token": self._token})
        self._start_etcd()
        self._start_api_server(flags)
        await self.ready()
        if controllers:
            self.run(
                "kube-controller-manager",
                f"--kubeconfig={self.kubeconfig}",
                f"--controllers={','.join(controllers)}",
                "--leader-elect=false",
                "--secure-port=0",
                "--kube-api-qps=1000",
                "--kube-api-burst=1000",
            )

    async def ready(self) -> None:
        async with self.client() as client:

            async def answers() -> bool:
                try:
                    await client.request("GET", "/readyz", timeout=2)
                    for namespace in ("default", "kube-system"):
                        await client.request("GET", f"/api/v1/namespaces/{namespace}")
                except KubeError:
                    return False
                return True

            await self.processes["kube-apiserver"].until(answers)

    def stop(self) -> None:
        for process in reversed(self.processes.values()):
            process.stop(grace_seconds=0)  # nothing here is worth saving

    def _start_etcd(self) -> None:
        clients, peers = (f"http://{LOOPBACK}:{port}" for port in (self._etcd_port, self._peer_port))
        self.run(
            "etcd",
            f"--data-dir={self.directory / 'etcd'}",
            f"--listen-client-urls={clients}",
            f"--advertise-client-urls={clients}",
            f"--listen-peer-urls={peers}",
            f"--initial-advertise-peer-urls={peers}",
            f"--initial-cluster=default={peers}",
        )

    def _start_api_server(self, flags: Sequence[str]) -> None:
        tokens, key = self.directory / "tokens.csv", self.directory / "service-accounts.key"
        _kept(tokens, f"{self._token},admin,admin,system:masters\n")
        _kept(key, _private_key())
        self.run(
            "kube-apiserver",
            f"--etcd-servers=http://{LOOPBACK}:{self._etcd_port}",
            f"--bind-address={self._host}",
            f"--advertise-address={LOOPBACK}",
            f"--secure-port={self.port}",
            f"--cert-dir={self.directory}",
            f"--token-auth-file={tokens}",
            "--authorization-mode=RBAC",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.96.0.0/24",
            "--service-account-issuer=https://lab.invalid",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
            *flags,
        )


def _write_kubeconfig(path: Path, cluster: Mapping[str, str], user: Mapping[str, object]) -> Path:
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "lab",
        "clusters": [{"name": "lab", "cluster": cluster}],
        "users": [{"name": "lab", "user": user}],
        "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
    }
    path.touch(0o600)
    path.write_text(json.dumps(config, indent=2))
    return path


def _kept(path: Path, fresh: str) -> str:
    """The secret that is stored in the file. If there is none, `fresh` is stored and returned."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    path.touch(0o600)
    if not path.read_text():
        path.write_text(fresh)
    return path.read_text()


def _private_key() -> str:
    """A P-256 key as RFC 5915 lays it out, which spares the lab a need for openssl."""
    secret = (secrets.randbelow(2**255) + 1).to_bytes(32)
    der = bytes.fromhex("30310201010420") + secret + bytes.fromhex("a00a06082a8648ce3d030107")
    label = "EC PRIVATE KEY"
    return f"-----BEGIN {label}-----\n{base64.encodebytes(der).decode()}-----END {label}-----\n"


@asynccontextmanager
async def control_plane(
    programs: Path,
    directory: Path,
    controllers: Sequence[str] = CONTROLLERS,
    flags: Sequence[str] = ALL_OF_DRA,
    address: tuple[str, int] | None = None,
) -> AsyncIterator[ControlPlane]:
    plane = ControlPlane(programs, directory, address)
    try:
        await plane.start(controllers, flags)
        yield plane
    finally:
        plane.stop()
