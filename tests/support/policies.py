"""Admission policies and webhooks that refuse or delay writes at the real API server.

Both apply to the objects whose names start with a prefix, and are in force once their block is entered.
"""

import base64
import ssl
import uuid
from contextlib import asynccontextmanager

from aiohttp import web

from moorage.cli.commands._handlers.setup.certificates import server_certificate
from moorage.kube.errors import StatusError
from moorage.lab.processes import LOOPBACK, free_ports
from tests.support.waiting import eventually

BINDINGS, POD_STATUS, POD_UPDATES = ("CREATE", "pods/binding"), ("UPDATE", "pods/status"), ("UPDATE", "pods")
CLAIM_STATUS, CLAIM_UPDATES = ("UPDATE", "resourceclaims/status"), ("UPDATE", "resourceclaims")
REFUSAL = "refused by the test's policy"

_API = "/apis/admissionregistration.k8s.io/v1"
_PROBE = "CREATE", "configmaps"


@asynccontextmanager
async def refusing(client, prefix, *writes):
    """A ValidatingAdmissionPolicy that refuses these kinds of write."""
    name = f"test-{uuid.uuid4().hex[:8]}"
    spec = {
        "matchConstraints": {"resourceRules": _rules(writes)},
        "matchConditions": _conditions(prefix, name),
        "validations": [{"expression": "false", "message": REFUSAL}],
    }
    async with (
        _created(client, "validatingadmissionpolicies", name, spec=spec),
        _created(
            client, "validatingadmissionpolicybindings", name, spec={"policyName": name, "validationActions": ["Deny"]}
        ),
    ):
        await eventually(lambda: _is_in_force(client, name))
        yield


@asynccontextmanager
async def webhook(client, folder, prefix, review, *writes):
    """A webhook on loopback. `review` is an async function of the admission request, and returns a refusal or None."""
    name, [port] = f"test-{uuid.uuid4().hex[:8]}", free_ports(1)

    async def handle(http):
        asked = await http.json()
        request = asked.pop("request")
        refusal = REFUSAL if request["name"] == name else await review(request)
        response = {"uid": request["uid"], "allowed": not refusal, "status": {"message": refusal or ""}}
        return web.json_response(asked | {"response": response})

    files, tls = server_certificate([LOOPBACK]), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    (pem := folder / f"{name}.pem").write_bytes(files["tls.crt"] + files["tls.key"])
    tls.load_cert_chain(pem)
    hook = {
        "name": "test.example.com",
        "clientConfig": {"url": f"https://{LOOPBACK}:{port}", "caBundle": base64.b64encode(files["ca.crt"]).decode()},
        "rules": _rules(writes),
        "matchConditions": _conditions(prefix, name),
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "timeoutSeconds": 30,
    }
    runner = web.ServerRunner(web.Server(handle, handler_cancellation=True), shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.TCPSite(runner, LOOPBACK, port, ssl_context=tls).start()
        async with _created(client, "validatingwebhookconfigurations", name, webhooks=[hook]):
            await eventually(lambda: _is_in_force(client, name))
            yield
    finally:
        await runner.cleanup()


def _rules(writes):
    return [
        {"apiGroups": ["*"], "apiVersions": ["*"], "operations": [operation], "resources": [resource]}
        for operation, resource in (*writes, _PROBE)
    ]


def _conditions(prefix, probe):
    by_kind = f"request.name == '{probe}' : request.name.startsWith('{prefix}')"
    return [{"name": "chosen", "expression": f"request.resource.resource == 'configmaps' ? {by_kind}"}]


@asynccontextmanager
async def _created(client, collection, name, **fields):
    await client.request("POST", f"{_API}/{collection}", {"metadata": {"name": name}, **fields})
    try:
        yield
    finally:
        await client.request("DELETE", f"{_API}/{collection}/{name}")


async def _is_in_force(client, probe):
    try:
        path = "/api/v1/namespaces/default/configmaps"
        await client.request("POST", path, {"metadata": {"name": probe}}, params={"dryRun": "All"})
    except StatusError as error:
        return REFUSAL in error.message
    return False
