"""The HTTP routes: the dashboard's files and its API. All are GET, and each answer is one bounded page."""

import asyncio
import re
import time
from collections.abc import Callable
from contextlib import AsyncExitStack
from functools import partial
from importlib.resources import files

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from moorage.auditor._heartbeat import stale_since
from moorage.auditor._worker import OutlookQuestion, UsageQuestion, Worker
from moorage.auditor.access import HEADERS, Access
from moorage.auditor.lookout import Lookout
from moorage.auditor.scenes import Scene
from moorage.bus.errors import BusError
from moorage.events._shadow import PodShadowed
from moorage.events.base import AUDITOR, SHADOW
from moorage.events.control import EpochStarted
from moorage.events.subjects import own_subject, pattern
from moorage.history._shadow import ShadowTally
from moorage.history.errors import HistoryError
from moorage.history.moments import END, Moment, format_time, parse_moment
from moorage.history.timeline import explain_pod
from moorage.model.values import InvalidValueError, quote
from moorage.runtime.telemetry.metrics import STAGE_SECONDS

_USUAL_PAGE = 24
_LARGEST_PAGE = 50
_LONGEST_TIMELINE = 200
_LONGEST_NAME = 253
_EXPLAINED_AT_ONCE = 2
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}


def application(lookout: Lookout, access: Access, nats_url: str = "") -> web.Application:
    """With `nats_url`, it has the routes of forecasts and usage too."""
    answering = STAGE_SECONDS.labels(AUDITOR, "answer")

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            access.check_host(request)
            if request.path.startswith("/api/"):
                access.check_question(request)
            with answering.time():
                response = await handler(request)
        except web.HTTPException as refusal:
            response = _json({"error": refusal.text}, refusal.status)
            if refusal.status == web.HTTPNotFound.status_code and "text/html" in request.headers.get("Accept", ""):
                response = _not_found(request)
            response.headers.update({k: v for k, v in refusal.headers.items() if k != "Content-Type"})
        except (InvalidValueError, HistoryError, BusError) as error:
            status = 400 if isinstance(error, InvalidValueError) else 404 if isinstance(error, HistoryError) else 503
            response = _json({"error": str(error)}, status)
        response.headers.update(HEADERS)
        response.force_close()
        return response

    questions = _Questions(lookout)
    app = web.Application(middlewares=[guard])
    app.router.add_get("/api/log", questions.log)
    app.router.add_get("/api/summary", questions.summary)
    app.router.add_get("/api/loads", questions.loads)
    app.router.add_get("/api/nodes", questions.nodes)
    app.router.add_get("/api/pending", questions.pending)
    app.router.add_get("/api/queues", questions.queues)
    app.router.add_get("/api/shadow", questions.shadow)
    app.router.add_get("/api/pods/{namespace}/{name}", questions.pod)
    if nats_url:
        app.router.add_get("/api/outlook/{namespace}/{name}", partial(_outlook, worker := Worker(nats_url)))
        app.router.add_get("/api/usage", partial(_usage, worker))
    for file in files(__package__).joinpath("page").iterdir():
        if kind := _TYPES.get(file.name.rpartition(".")[2]):
            app.router.add_get("/" + file.name.removesuffix("index.html"), _constant(file.read_bytes(), kind))
    return app


class _Questions:
    def __init__(self, lookout: Lookout) -> None:
        self._lookout = lookout
        self._turn, self._tallying = asyncio.Lock(), asyncio.Lock()
        self._tally = ShadowTally("")
        self._explaining = asyncio.Semaphore(_EXPLAINED_AT_ONCE)

    async def log(self, _: web.Request) -> web.Response:
        source = await self._lookout.source()
        span = await source.span()
        times = {"first_time": format_time(span.first_ms), "last_time": format_time(span.last_ms)}
        times |= {"now": format_time(time.time_ns() // 10**6), "stale_since": await stale_since(source.log)}
        return _json({"id": source.id, "first": span.first, "last": span.last, **times})

    async def summary(self, request: web.Request) -> web.Response:
        return await self._about(request, lambda scene: {"summary": scene.cluster.summary()})

    async def loads(self, request: web.Request) -> web.Response:
        by_domain = request.query.get("order") == "domain"
        return await self._about(
            request,
            lambda scene: {
                "loads": scene.cluster.percents(by_domain=by_domain),
                "marked": scene.cluster.marked(by_domain=by_domain),
            },
        )

    async def nodes(self, request: web.Request) -> web.Response:
        page, by_domain = _page(request), request.query.get("order") == "domain"
        return await self._about(request, lambda scene: {"nodes": scene.cluster.nodes(*page, by_domain=by_domain)})

    async def pending(self, request: web.Request) -> web.Response:
        page = _page(request)
        return await self._about(request, lambda scene: {"pending": scene.cluster.waiting(*page)})

    async def queues(self, request: web.Request) -> web.Response:
        offset, limit, search = _page(request)

        def page(scene: Scene) -> dict[str, object]:
            found = [each for each in scene.queues() if search in each.name]
            return {"queues": {"total": len(found), "offset": offset, "items": found[offset : offset + limit]}}

        return await self._about(request, page)

    async def shadow(self, request: web.Request) -> web.Response:
        rows, source = _number(request, "limit", _USUAL_PAGE, _LARGEST_PAGE), await self._lookout.source()
        async with self._tallying:
            if self._tally.log != source.id:
                self._tally = ShadowTally(source.id)
            if await source.log.last(own_subject(EpochStarted, SHADOW)) or await source.log.last(pattern(PodShadowed)):
                await self._tally.read(source)
            return _json({"shadow": self._tally.report(rows)})

    async def pod(self, request: web.Request) -> web.Response:
        names, uid = _names(request), request.query.get("uid", "")
        moment, source = _moment(request), await self._lookout.source()
        async with self._explaining, self._lookout.held_at(moment) as scene:
            stamp, found = _stamp(scene), await explain_pod(source, *names, uid=uid, view=scene.view)
        left_out = max(len(found.timeline) - _LONGEST_TIMELINE, 0)
        found.timeline, found.namesakes = found.timeline[left_out:], found.namesakes[-_LARGEST_PAGE:]
        return _json(stamp | {"explanation": found, "entries_left_out": left_out})

    async def _about(self, request: web.Request, pick: Callable[[Scene], dict[str, object]]) -> web.Response:
        """Answers a request about the cluster.

        Requests run one at a time, each followed by a pause as long as its work, so that many clients cannot hold up
        the event loop.
        """
        async with AsyncExitStack() as resting:
            async with self._lookout.held_at(_moment(request)) as scene:
                await resting.enter_async_context(self._turn)
                began = time.monotonic()
                response = _json(_stamp(scene) | pick(scene))
            await asyncio.sleep(time.monotonic() - began)
            return response


async def _outlook(worker: Worker, request: web.Request) -> web.Response:
    return _json(await worker.ask(OutlookQuestion(*_names(request), request.query.get("uid", ""), _moment(request))))


async def _usage(worker: Worker, request: web.Request) -> web.Response:
    since = parse_moment(text) if (text := request.query.get("since")) else None
    return _json(await worker.ask(UsageQuestion(request.query.get("by", "queue"), since, _moment(request))))


def _names(request: web.Request) -> tuple[str, str]:
    names = request.match_info["namespace"], request.match_info["name"]
    if max(map(len, names)) > _LONGEST_NAME:
        raise InvalidValueError(f"no name in Kubernetes is longer than {_LONGEST_NAME} characters")
    return names


def _not_found(request: web.Request) -> web.Response:
    """The link is relative, since a proxy may serve the dashboard under any path."""
    home = "./" + "../" * (request.raw_path.partition("?")[0].count("/") - 1)
    page = f'<!doctype html><title>Moorage</title><p>There is no such page. <a href="{home}">Open the dashboard</a>.'
    return web.Response(text=page, status=404, content_type="text/html")


def _stamp(scene: Scene) -> dict[str, object]:
    """The point of the log that an answer describes, and any doubt about the view there."""
    return {"sequence": scene.view.sequence, "time": format_time(scene.time_ms), "doubt": scene.doubt}


def _moment(request: web.Request) -> Moment:
    return parse_moment(text) if (text := request.query.get("at")) else END


def _page(request: web.Request) -> tuple[int, int, str]:
    offset, limit = _number(request, "offset", 0, 10**9), _number(request, "limit", _USUAL_PAGE, _LARGEST_PAGE)
    return offset, limit, request.query.get("q", "")


def _number(request: web.Request, name: str, default: int, most: int) -> int:
    text = request.query.get(name, str(default))
    if not re.fullmatch("[0-9]{1,10}", text) or int(text) > most:
        raise InvalidValueError(f"{name} is {quote(text)}; it must be a whole number from 0 to {most}")
    return int(text)


def _json(content: object, status: int = 200) -> web.Response:
    return web.Response(body=msgspec.json.encode(content), status=status, content_type="application/json")


def _constant(body: bytes, kind: str) -> Handler:
    async def handle(_: web.Request) -> web.Response:
        return web.Response(body=body, content_type=kind, charset="utf-8")

    return handle
