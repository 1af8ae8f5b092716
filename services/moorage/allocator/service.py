"""The allocator service: it feeds the log to the ledger, sends the writes that are due, and reports failures."""

import logging
from contextlib import aclosing

from moorage.allocator.ledger import COLLECTIONS, Fence, Ledger, Write
from moorage.allocator.telemetry import PodTraces
from moorage.allocator.writes import Writes
from moorage.bus.checkpoints import latest_view
from moorage.bus.errors import BusError
from moorage.events.base import ALLOCATOR
from moorage.events.outcomes import ClaimWriteFailed
from moorage.kube.client import Client
from moorage.kube.credentials import Credentials
from moorage.kube.errors import KubeError
from moorage.model.claims import ClaimRef
from moorage.runtime.leadership import Term, lead
from moorage.runtime.sending import Sender
from moorage.runtime.settings import Settings
from moorage.runtime.tasks import Crew, side_by_side
from moorage.runtime.telemetry import tracing
from moorage.runtime.telemetry.metrics import QUEUE_DEPTH, STAGE_SECONDS
from moorage.runtime.trouble import Trouble

logger = logging.getLogger("moorage.allocator")


async def run(settings: Settings) -> None:
    # A client of its own, so that renewing the Lease never queues behind a backlog of writes.
    async with Client(Credentials(settings.kubeconfig), timeout=settings.api_timeout_seconds) as client:
        sender = Sender(client, Trouble(logger))

        async def serve(term: Term) -> None:
            ledger = Ledger(await latest_view(term.log, COLLECTIONS), term.writer.epoch)
            await _Shell(term, ledger, sender).run()

        await lead(ALLOCATOR, settings, serve)


class _Shell:
    def __init__(self, term: Term, ledger: Ledger, sender: Sender) -> None:
        self._term = term
        self._ledger = ledger
        self._trouble = sender.trouble
        self._writes = Writes(sender)
        self._crew = Crew()
        self._seconds = STAGE_SECONDS.labels(ALLOCATOR, "write")
        self._traces = PodTraces(tracer) if (tracer := tracing.tracer(ALLOCATOR)) else None
        self._fencing: set[str] = set()

    async def run(self) -> None:
        with QUEUE_DEPTH.read_by(lambda: {(ALLOCATOR, "writes"): self._crew.size}):
            await side_by_side(self._read(), self._crew.run(), self._term.guard(self._ledger.view))

    async def _read(self) -> None:
        traced = self._traces.hear if self._traces else None
        async with aclosing(self._term.log.follow(after=self._ledger.view.sequence, traced=traced)) as batches:
            async for batch in batches:
                for record in batch:
                    self._ledger.apply(record)
                if self._ledger.deposed:
                    raise BusError("another allocator has taken over")
                self._dispatch()

    def _dispatch(self) -> None:
        for write in self._ledger.step():
            if isinstance(write, ClaimWriteFailed):
                self._crew.start(self._report(write))
            else:
                self._crew.start(self._fence(write) if isinstance(write, Fence) else self._carry_out(write))

    async def _carry_out(self, write: Write) -> None:
        assert not isinstance(write, Fence)
        try:
            with self._seconds.time(), tracing.during(self._traces.spans_of(write) if self._traces else ()):
                await self._write(write, write.decision.claim)
        except Exception as error:  # one claim must not stop the allocator
            # Give up before the report, so that no allocation follows it. Fence after the report, so that the planner
            # learns why.
            self._ledger.give_up(write.decision)
            await self._report(ClaimWriteFailed(write.decision.claim, write.decision.version, str(error)))
            self._dispatch()

    async def _write(self, write: Write, claim: ClaimRef) -> None:
        try:
            await self._writes.carry_out(write)
        except KubeError as error:
            self._trouble.report(error)
            raise
        except Exception:
            self._trouble.count()
            logger.exception("failed on the claim %s", claim)
            raise
        logger.debug("%s: %s", claim, type(write).__name__)

    async def _report(self, outcome: ClaimWriteFailed) -> None:
        await self._term.writer.append(outcome)

    async def _fence(self, fence: Fence) -> None:
        """Retries the fence until the claim has left its resourceVersion. The claim's devices stay taken until then."""
        if fence.claim.version in self._fencing:
            return
        self._fencing.add(fence.claim.version)
        while True:
            try:
                await self._writes.carry_out(fence)
                break
            except KubeError as error:
                blocked = ", and allocating nothing until then" if self._ledger.suspects else ""
                await self._trouble.pause(KubeError(f"fencing the claim {fence.claim.ref}{blocked}: {error}"))
        self._fencing.remove(fence.claim.version)
