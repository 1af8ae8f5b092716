"""The chart, installed on a real API server. This stands in for kubelet: a container is a process on loopback, with
the variables, the Secrets and the service account's token that its pod would have, and with nothing else.
"""

import asyncio
import base64
import json
import re
import sys
from contextlib import suppress

from deploy.k8s.render import CHART
from moorage.bus.access import Access
from moorage.kube.client import MERGE_PATCH
from moorage.lab import programs
from moorage.lab.processes import LOOPBACK, Process, free_ports
from moorage.runtime.tasks import cancel_all
from tests.support.telemetry import Probe
from tests.support.waiting import eventually

NAMESPACE = "moorage"
CORE = f"/api/v1/namespaces/{NAMESPACE}"
APPS = f"/apis/apps/v1/namespaces/{NAMESPACE}"
MOORAGE = (sys.executable, "-m", "moorage.cli")

_PEER = re.compile(r"moorage-nats-(\d)\.moorage-nats-peers\.moorage\.svc:(\d+)")
_OBSERVER = "tests"


class Installation:
    def __init__(self, plane, folder):
        self.plane, self.folder = plane, folder
        self.job_output = ""

    async def get(self, path, **params):
        async with self.plane.client() as client:
            return json.loads(await client.request("GET", path, params=params))

    async def secret(self, name):
        data = (await self.get(f"{CORE}/secrets/{name}"))["data"]
        return {key: base64.b64decode(value).decode() for key, value in data.items()}

    async def helm(self, *arguments):
        """Runs the jobs that it waits for. Returns its warnings."""
        flags = f"--kubeconfig={self.plane.kubeconfig}", f"--namespace={NAMESPACE}", "--timeout=120s"
        home = {"HOME": str(self.folder)}
        helm = await asyncio.create_subprocess_exec(
            programs.helm(),
            *arguments,
            *flags,
            env=home,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
        )
        tasks = [asyncio.create_task(helm.communicate()), asyncio.create_task(self._run_jobs())]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            warnings = done.pop().result()[1].decode()
        finally:
            with suppress(ProcessLookupError):
                helm.kill()
            await cancel_all(tasks)
        assert helm.returncode == 0, warnings
        return warnings

    async def install(self, *flags, **values):
        given = (f"--set-json={key}={json.dumps(value)}" for key, value in values.items())
        return await self.helm("upgrade", "--install", "--create-namespace", "moorage", str(CHART), *flags, *given)

    async def pod_spec(self, collection, component):
        return (await self.get(f"{APPS}/{collection}/moorage-{component}"))["spec"]["template"]["spec"]

    async def token_of(self, account):
        async with self.plane.client() as client:
            issued = await client.request("POST", f"{CORE}/serviceaccounts/{account}/token", {"spec": {}})
        return json.loads(issued)["status"]["token"]

    async def prepare(self, pod, container, root, fields=None, rewrite=lambda text: text):
        """Lays out its volumes under `root`, and returns its variables and arguments, with their paths moved there."""
        mounts = {each["name"]: each["mountPath"] for each in container.get("volumeMounts", ())}
        volumes = {each["name"]: each for each in pod.get("volumes", ())}
        moved = [path for name, path in mounts.items() if "hostPath" not in volumes.get(name, {})]

        def local(text):
            for path in moved:
                text = text.replace(path, f"{root}{path}")
            return rewrite(text)

        root.mkdir(parents=True, exist_ok=True)
        for name, volume in volumes.items():
            for key, text in (await self._content(volume)).items():
                (folder := root / mounts[name].lstrip("/")).mkdir(parents=True, exist_ok=True)
                (folder / key).write_text(local(text))
        env = {}
        for each in container.get("env", ()):
            match each.get("valueFrom"):
                case {"secretKeyRef": {"name": secret, "key": key}}:
                    env[each["name"]] = (await self.secret(secret))[key]
                case {"fieldRef": {"fieldPath": field}}:
                    env[each["name"]] = fields[field]
                case None:
                    env[each["name"]] = local(re.sub(r"\$\((\w+)\)", lambda found: env[found[1]], each["value"]))
        account = await self.get(f"{CORE}/serviceaccounts/{pod['serviceAccountName']}")
        env["MOORAGE_KUBECONFIG"] = root / "kubeconfig"
        if pod.get("automountServiceAccountToken", account.get("automountServiceAccountToken", True)):
            self.plane.write_kubeconfig(root / "kubeconfig", {"token": await self.token_of(pod["serviceAccountName"])})
        return env | {"XDG_STATE_HOME": root}, [local(each) for each in container["args"]]

    async def _content(self, volume):
        if "secret" in volume:
            return await self.secret(volume["secret"]["secretName"])
        return (
            (await self.get(f"{CORE}/configmaps/{volume['configMap']['name']}"))["data"]
            if "configMap" in volume
            else {}
        )

    async def _run_jobs(self):
        async def waiting():
            selectors = {"labelSelector": "batch.kubernetes.io/job-name", "fieldSelector": "status.phase=Pending"}
            return (await self.get(f"{CORE}/pods", **selectors))["items"]

        while True:
            pod = (await eventually(waiting, 150))[0]
            outputs = await asyncio.gather(*(self._run_to_end(pod, each) for each in pod["spec"]["containers"]))
            self.job_output = "".join(outputs)
            async with self.plane.client() as client:
                path, status = f"{CORE}/pods/{pod['metadata']['name']}/status", {"status": {"phase": "Succeeded"}}
                await client.request("PATCH", path, status, content_type=MERGE_PATCH)

    async def _run_to_end(self, pod, container):
        env, arguments = await self.prepare(pod["spec"], container, self.folder / container["name"])
        process = await asyncio.create_subprocess_exec(
            *command(env, *MOORAGE, *arguments), stdout=asyncio.subprocess.PIPE, stderr=asyncio.subprocess.STDOUT
        )
        output = (await process.communicate())[0].decode()
        assert process.returncode == 0, output
        return output


def command(env, *words):
    return ["env", *(f"{key}={value}" for key, value in env.items()), *words]


class Pods:
    """The servers of the chart's StatefulSet, and the commands of its other pods, wired to them."""

    def __init__(self, installation, folder):
        self.installation, self.folder = installation, folder
        self.servers, self.monitors, self._ports, self._prepared = [], [], [], {}

    async def start_nats(self, program):
        """The configuration is the chart's, but for addresses and one more user, by which a test looks at the log."""
        spec = (await self.installation.get(f"{APPS}/statefulsets/moorage-nats"))["spec"]
        pod, free = spec["template"]["spec"], free_ports(3 * spec["replicas"])
        self._ports = [{port: free.pop() for port in ("4222", "6222", "8222")} for _ in range(spec["replicas"])]
        (password := self.folder / "password").write_text("looking")
        for number, ports in enumerate(self._ports):

            def rewrite(text, ports=ports):
                text = re.sub(r"^':(\d+)'$", lambda found: f"'{LOOPBACK}:{ports[found[1]]}'", self._addressed(text))
                return text.replace("users: [", f"users: [\n{{user: {_OBSERVER}, password: looking}}", 1)

            name = f"moorage-nats-{number}"
            root, fields = self.folder / name, {"metadata.name": name}
            env, arguments = await self.installation.prepare(pod, pod["containers"][0], root, fields, rewrite)
            self.servers.append(Process(name, command(env, program, *arguments), self.folder / f"{name}.log"))
            self.monitors.append(Probe())
            self.monitors[-1].port = ports["8222"]
        servers = ",".join(f"tls://localhost:{ports['4222']}" for ports in self._ports)
        self.url = Access(servers, str(root / "etc/nats/tls/ca.crt"), _OBSERVER, str(password)).url
        self._probed = [each["httpGet"]["path"] for key, each in pod["containers"][0].items() if key.endswith("Probe")]
        await self.ready()

    @property
    def process(self):
        [only] = self.servers
        return only

    async def ready(self):
        for server, monitor in zip(self.servers, self.monitors, strict=True):
            for path in self._probed:
                await server.until(lambda monitor=monitor, path=path: monitor.answers(path, 200))

    async def prepare(self, *components):
        for component in components:
            pod = await self.installation.pod_spec(
                "daemonsets" if component == "enforcer" else "deployments", component
            )
            fields = {"spec.nodeName": "", "status.hostIP": LOOPBACK, "status.podIP": LOOPBACK}
            root = self.folder / component
            self._prepared[component] = await self.installation.prepare(
                pod, pod["containers"][0], root, fields, self._addressed
            )

    def env(self, component):
        return self._prepared[component][0]

    def command(self, component, **more):
        """It listens nowhere unless `more` says where, since the chart's addresses are a pod's."""
        env, arguments = self._prepared[component]
        env = {key: value for key, value in env.items() if key not in ("MOORAGE_METRICS", "MOORAGE_DASHBOARD")}
        return command(env | more, *MOORAGE, *arguments)

    def url_of(self, component):
        env = self.env(component)
        return Access(*(env[f"MOORAGE_NATS{end}"] for end in ("", "_CA", "_USER", "_PASSWORD_FILE"))).url

    def violations(self):
        return [line for each in self.servers for line in each.log.read_text().splitlines() if "Violation" in line]

    def stop(self):
        for server in self.servers:
            server.stop(grace_seconds=0)

    def _addressed(self, text):
        return _PEER.sub(lambda found: f"localhost:{self._ports[int(found[1])][found[2]]}", text)
