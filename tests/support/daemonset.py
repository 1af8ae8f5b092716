"""The chart, installed so that only its DaemonSet's pods fit a node. Its other pods run as processes."""

from contextlib import AsyncExitStack, asynccontextmanager

from moorage.lab import programs
from moorage.lab.control_plane import CONTROLLERS, control_plane
from tests.support import installation
from tests.support.confined import SERVICES, ConfinedCluster
from tests.support.engine import IMAGE
from tests.support.installation import NAMESPACE, Installation

VALUES = {
    "image": dict(zip(("repository", "tag"), IMAGE.split(":"), strict=True)) | {"pullPolicy": "Never"},
    "nodeSelector": {"example.com/trusted": "yes"},
    "nats": {"replicas": 1},
    "leaseNamespace": "default",
    "admission": {"mode": "Deny"},
}
NATS = f"moorage-nats-0.moorage-nats-peers.{NAMESPACE}.svc"


@asynccontextmanager
async def installed_chart(nats_program, folder):
    """Yields the installation, the processes that stand for its other pods, and the cluster."""
    async with AsyncExitStack() as stack:
        enter, controllers = stack.enter_async_context, (*CONTROLLERS, "daemonset-controller")
        plane = await enter(control_plane(programs.kubernetes(), folder / "plane", controllers))
        plane.run("kube-scheduler", f"--kubeconfig={plane.kubeconfig}", "--leader-elect=false", "--secure-port=0")
        await (chart := Installation(plane, folder)).install(**VALUES)
        stack.callback((others := installation.Pods(chart, folder)).stop)
        await others.start_nats(nats_program)
        await others.prepare(*SERVICES)
        cluster = ConfinedCluster(plane, await enter(plane.client()), others, folder)
        stack.callback(cluster.start("run").stop, 0)
        yield chart, others, cluster
