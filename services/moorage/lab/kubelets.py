"""Stands in for the kubelet of every simulated node: it runs bound pods, finishes them, and removes deleted ones."""

import asyncio
import logging
from contextlib import aclosing

from msgspec import Raw

from moorage.kube.client import STRATEGIC_PATCH, Client, path_of, timestamp
from moorage.kube.errors import KubeError, StatusError
from moorage.kube.watching import Collection
from moorage.kube.wire.pods import decode_pod
from moorage.kube.wire.podspec import PodObject
from moorage.runtime.tasks import cancel_all
from moorage.runtime.trouble import Trouble

RUN_SECONDS = "lab.moorage.io/run-seconds"
"""A pod with this annotation succeeds after that long. Others run until they are deleted."""


class Kubelets:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._trouble = Trouble(logging.getLogger("moorage.lab"))
        self._tasks: dict[tuple[str, str], asyncio.Task[None]] = {}

    async def run(self) -> None:
        try:
            while True:
                try:
                    await self._follow(Collection(self._client, "/api/v1/pods"))
                except KubeError as error:
                    await self._trouble.pause(error)
        finally:
            await cancel_all(list(self._tasks.values()))

    async def _follow(self, pods: Collection) -> None:
        async for page in pods.pages():
            for raw in page:
                self._notice(raw)
        while True:
            async with aclosing(pods.changes()) as batches:
                async for changes in batches:
                    for change in changes:
                        if not change.deleted:
                            self._notice(change.object)

    def _notice(self, raw: Raw) -> None:
        pod = decode_pod(raw)
        duty = "remove" if pod.metadata.deletion_timestamp else "run" if pod.status.phase == "Pending" else None
        if pod.spec.node_name and duty and (key := (pod.metadata.uid, duty)) not in self._tasks:
            self._tasks[key] = asyncio.create_task(self._remove(pod) if duty == "remove" else self._run(pod))
            self._tasks[key].add_done_callback(lambda _: self._tasks.pop(key))

    async def _run(self, pod: PodObject) -> None:
        await self._set_phase(pod, "Running", {"running": {"startedAt": timestamp()}})
        if (seconds := pod.metadata.annotations.get(RUN_SECONDS, "")).replace(".", "", 1).isdecimal():
            await asyncio.sleep(float(seconds))
            await self._set_phase(pod, "Succeeded", {"terminated": {"exitCode": 0, "reason": "Completed"}})

    async def _remove(self, pod: PodObject) -> None:
        await self._write("DELETE", pod, "", {"gracePeriodSeconds": 0, "preconditions": {"uid": pod.metadata.uid}})

    async def _set_phase(self, pod: PodObject, phase: str, state: object) -> None:
        ready = phase == "Running"
        container = {"ready": ready, "started": ready, "state": state, "image": "", "imageID": ""}
        status = {
            "phase": phase,
            "conditions": [{"type": "Ready", "status": str(ready), "lastTransitionTime": timestamp()}],
            "containerStatuses": [container | {"name": each.name} for each in pod.spec.containers],
        }
        await self._write("PATCH", pod, "status", {"metadata": {"uid": pod.metadata.uid}, "status": status})

    async def _write(self, method: str, pod: PodObject, subresource: str, body: object) -> None:
        path = path_of("/api/v1", "pods", pod.metadata.namespace, pod.metadata.name, subresource)
        content_type = STRATEGIC_PATCH if method == "PATCH" else "application/json"
        while True:
            try:
                await self._client.request(method, path, body, content_type=content_type)
                return
            except KubeError as error:
                if isinstance(error, StatusError) and not error.is_transient:
                    return  # the pod has gone, or is another of the same name
                await self._trouble.pause(error)
