"""The smallest DRA driver that kubelet accepts. Each device that a claim was given becomes a file in the container."""

import asyncio
import json
from contextlib import asynccontextmanager

import grpc

from moorage.lab.devices import GPUS
from moorage.model.protobuf import delimited, field, repeated
from tests.support.claims import results
from tests.support.waiting import eventually

ENDPOINT = f"var/lib/kubelet/plugins/{GPUS}/dra.sock"


def strings(*values):
    return b"".join(delimited(number, value.encode()) for number, value in enumerate(values, 1))


@asynccontextmanager
async def dra_driver(cluster, root):
    """Starts once kubelet knows the driver, since a pod that comes sooner is tried again only after a minute."""
    is_registered = asyncio.Event()

    async def about(*_):
        return strings("DRAPlugin", GPUS, f"/{ENDPOINT}", "v1.DRAPlugin")

    async def registered(*_):
        is_registered.set()
        return b""

    async def prepare(request, _):
        answer = b""
        for claim in repeated(request, 1):
            uid, given = field(claim, 2), results(await cluster.claim(field(claim, 3).decode()))
            edits = [{"path": f"/dev/{each['device']}", "hostPath": "/dev/null"} for each in given]
            spec = {
                "cdiVersion": "0.6.0",
                "kind": f"{GPUS}/gpu",
                "devices": [{"name": f"c{uid.decode()}", "containerEdits": {"deviceNodes": edits}}],
            }
            (root / "run/cdi/draft").write_text(json.dumps(spec))
            (root / "run/cdi/draft").rename(root / f"run/cdi/{uid.decode()}.json")
            devices = (
                strings(each["request"], each["pool"], each["device"], f"{GPUS}/gpu=c{uid.decode()}") for each in given
            )
            answer += delimited(1, delimited(1, uid) + delimited(2, b"".join(delimited(1, each) for each in devices)))
        return answer

    async def unprepare(request, _):
        return b"".join(
            delimited(1, delimited(1, field(claim, 2)) + delimited(2, b"")) for claim in repeated(request, 1)
        )

    services = {
        "pluginregistration.Registration": {"GetInfo": about, "NotifyRegistrationStatus": registered},
        "k8s.io.kubelet.pkg.apis.dra.v1.DRAPlugin": {
            "NodePrepareResources": prepare,
            "NodeUnprepareResources": unprepare,
        },
    }
    server = grpc.aio.server()
    for name, methods in services.items():
        handlers = {method: grpc.unary_unary_rpc_method_handler(handler) for method, handler in methods.items()}
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(name, handlers)])
    for socket in (root / ENDPOINT, root / f"var/lib/kubelet/plugins_registry/{GPUS}-reg.sock"):
        socket.parent.mkdir(parents=True, exist_ok=True)
        server.add_insecure_port(f"unix://{socket}")
    await server.start()
    try:
        await eventually(is_registered.is_set)
        yield
    finally:
        await server.stop(None)
