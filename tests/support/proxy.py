"""Stands between a service and the real API server, so that a test can spoil chosen requests."""

import json
import ssl
from contextlib import asynccontextmanager, suppress

import aiohttp
from aiohttp import web

from moorage.lab.processes import LOOPBACK, free_ports


class Proxy:
    def __init__(self, plane, session, folder):
        [self.port] = free_ports(1)
        self.requests = []
        self.meddle = None
        """An async function of the request. It returns a response, or None to let the request through."""
        self.renamed = {}
        """API groups, each with the one that is served in its place."""
        self._session, self._folder = session, folder
        self._config = json.loads(plane.kubeconfig.read_text())
        cluster = self._config["clusters"][0]["cluster"]
        self._server, self._tls = cluster["server"], ssl.create_default_context(cafile=cluster["certificate-authority"])
        self._authorization = f"Bearer {self._config['users'][0]['user']['token']}"

    def kubeconfig(self, user=None):
        config = self._config | {"clusters": [{"name": "lab", "cluster": {"server": f"http://{LOOPBACK}:{self.port}"}}]}
        path = self._folder / "proxied-kubeconfig"
        path.write_text(json.dumps(config | {"users": [{"name": "lab", "user": user or {}}]}))
        return path

    def send(self, request, body, **params):
        headers = {"Authorization": self._authorization, "Content-Type": request.content_type}
        headers["Accept"] = request.headers.get("Accept", "*/*")
        url, query = self._server + request.path, dict(request.query) | params
        for group, other in self.renamed.items():
            url, body = (
                url.replace(f"/{group}/", f"/{other}/"),
                body.replace(f'"{group}/'.encode(), f'"{other}/'.encode()),
            )
        return self._session.request(request.method, url, params=query, data=body, headers=headers, ssl=self._tls)

    async def forward(self, request, **params):
        response = web.StreamResponse(status=502)
        with suppress(aiohttp.ClientError, ConnectionError):
            async with self.send(request, await request.read(), **params) as answer:
                response.set_status(answer.status)
                await response.prepare(request)
                async for chunk in answer.content.iter_any():
                    await response.write(chunk)
        return response

    async def handle(self, request):
        self.requests.append(request)
        response = await self.meddle(request) if self.meddle else None
        return await self.forward(request) if response is None else response


def failure(code, message, **headers):
    return web.json_response({"kind": "Status", "code": code, "message": message}, status=code, headers=headers)


@asynccontextmanager
async def proxy_to(plane, folder):
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        proxy = Proxy(plane, session, folder)
        runner = web.ServerRunner(web.Server(proxy.handle, handler_cancellation=True), shutdown_timeout=0.1)
        await runner.setup()
        await web.TCPSite(runner, LOOPBACK, proxy.port).start()
        try:
            yield proxy
        finally:
            await runner.cleanup()
