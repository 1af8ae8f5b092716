"""Sees every revision of every pod and claim, without a gap. Like `rules`, it uses none of Moorage's code."""

import asyncio
import json
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import aiohttp

from loadtests.faults import quotas, rules

_PATHS = {
    "pods": "/api/v1/namespaces/default/pods",
    "claims": "/apis/resource.k8s.io/v1/namespaces/default/resourceclaims",
}
_GONE = 410
_OUTAGE = (aiohttp.ClientError, TimeoutError)


class GapError(Exception):
    """Part of the history cannot be had any more, so nothing can be said of it."""


class Witness:
    def __init__(self, session: aiohttp.ClientSession) -> None:
        self.now = rules.Cluster()
        """Its pods and its claims may be of different moments. Only `history` can be put in one order."""
        self.history: list[rules.Change] = []
        self.bindings: list[rules.Pod] = []
        self.recovered = 0
        """How many revisions were read one by one, because no watch could deliver them."""
        self._session = session
        self._reached = dict.fromkeys(_PATHS, 0)

    async def begin(self) -> None:
        for kind, path in _PATHS.items():
            self._take_snapshot(kind, await self._get(path))

    async def follow(self, kind: str) -> None:
        while True:
            with suppress(*_OUTAGE):
                while await self._watch(kind):
                    await self._recover_one_revision(kind)
            await asyncio.sleep(0.1)

    async def is_current(self) -> bool:
        """Whether `now` is the cluster as it stands."""
        with suppress(*_OUTAGE):
            listed = {kind: _parsed(kind, await self._get(path)) for kind, path in _PATHS.items()}
            return all(found == self.now.of(kind) for kind, found in listed.items())
        return False

    async def zones(self) -> list[rules.Zone]:
        paths = (
            "/api/v1/nodes",
            "/apis/topology.node.k8s.io/v1alpha2/noderesourcetopologies",
            "/apis/resource.k8s.io/v1/resourceslices",
        )
        return rules.zones_of(*[(await self._get(path))["items"] for path in paths])

    async def queues(self) -> quotas.Queues:
        return quotas.queues_of((await self._get("/apis/scheduling.volcano.sh/v1beta1/queues"))["items"])

    async def _watch(self, kind: str) -> bool:
        """True if the server's cache does not reach back to where we are, as after its restart."""
        params = {"watch": "true", "allowWatchBookmarks": "true", "resourceVersion": self._reached[kind]}
        async with self._session.get(_PATHS[kind], params=params | {"timeoutSeconds": 30}) as response:
            if response.status == _GONE:
                return True
            response.raise_for_status()
            async for line in response.content:
                if not line.endswith(b"\n"):
                    break
                notice = json.loads(line)
                found = notice["object"]
                if notice["type"] == "ERROR":
                    return found["code"] == _GONE
                self._reached[kind] = int(found["metadata"]["resourceVersion"])
                if notice["type"] != "BOOKMARK":
                    state = None if notice["type"] == "DELETED" else rules.PARSERS[kind](found)
                    self._note(kind, found["metadata"]["uid"], state)
        return False

    async def _recover_one_revision(self, kind: str) -> None:
        """A fresh list would hide whatever came and went meanwhile. etcd still has each revision."""
        try:
            exact = {"resourceVersion": self._reached[kind] + 1, "resourceVersionMatch": "Exact"}
            self._take_snapshot(kind, await self._get(_PATHS[kind], exact))
        except aiohttp.ClientResponseError as error:
            if error.status == _GONE:
                raise GapError(f"etcd has compacted the {kind} after revision {self._reached[kind]}") from None
            raise
        self.recovered += 1

    def _take_snapshot(self, kind: str, listed: dict[str, Any]) -> None:
        self._reached[kind] = int(listed["metadata"]["resourceVersion"])
        found = _parsed(kind, listed)
        for uid in self.now.of(kind).keys() | found.keys():
            self._note(kind, uid, found.get(uid))

    def _note(self, kind: str, uid: str, state: rules.Pod | rules.Claim | None) -> None:
        before = self.now.of(kind).get(uid)
        if state != before:
            self.history.append(change := rules.Change(self._reached[kind], kind, uid, state))
            self.now.apply(change)
            if isinstance(state, rules.Pod) and state.node and not (before and before.node):
                self.bindings.append(state)

    async def _get(self, path: str, params: dict[str, Any] | None = None) -> dict[str, Any]:
        async with self._session.get(path, params=params, raise_for_status=True) as response:
            return await response.json()


def _parsed(kind: str, listed: dict[str, Any]) -> dict[str, Any]:
    return {each["metadata"]["uid"]: rules.PARSERS[kind](each) for each in listed["items"]}


@asynccontextmanager
async def witness_of(kubeconfig: Path) -> AsyncIterator[Witness]:
    """It has taken its first look. The caller runs `follow` for the pods and for the claims."""
    config = json.loads(kubeconfig.read_text())
    cluster, user = config["clusters"][0]["cluster"], config["users"][0]["user"]
    async with aiohttp.ClientSession(
        cluster["server"],
        connector=aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=cluster["certificate-authority"])),
        headers={"Authorization": f"Bearer {user['token']}"},
        timeout=aiohttp.ClientTimeout(total=60),
    ) as session:
        witness = Witness(session)
        await witness.begin()
        yield witness
