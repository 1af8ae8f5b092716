"""The configuration in force: the file as it was last accepted, with the flags laid over it."""

import asyncio
import logging
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from msgspec.structs import replace

from moorage.kube.client import Client
from moorage.kube.errors import KubeError
from moorage.model.config import PlannerConfig
from moorage.model.pods import Pod
from moorage.model.pools import Pools
from moorage.planner.configuration.document import Configuration
from moorage.planner.configuration.errors import ConfigError
from moorage.planner.configuration.names import name_in_use, name_of_running
from moorage.planner.configuration.parsing import parse, read_limited
from moorage.runtime.trouble import Trouble

logger = logging.getLogger("moorage.planner")

POLL_SECONDS = 1.0
_NAME_CHECK_SECONDS = 15.0


class Flag(NamedTuple):
    """A command-line flag that was given, and the field of `PlannerConfig` that it sets."""

    name: str
    field: str
    value: object


class ConfigSource:
    """Holds the configuration in force as `config`, and reloads it from the file."""

    def __init__(self, path: Path | None = None, flags: Sequence[Flag] = ()) -> None:
        """Reads the file, so that a bad one is refused before anything starts."""
        self._path, self._flags = path, flags
        self._changed = asyncio.Event()
        self._admitted = False
        self._refusal = ""
        self._free_names: set[str] = set()
        self.pods: Callable[[], Iterable[Pod]] = tuple
        """The cluster's pods. Only a planner that leads knows them."""
        try:
            self._accepted = self._seen = self._read()
            self._document = parse(self._accepted)
        except ConfigError as error:
            raise ConfigError(f"{path}: {error}") from None
        self.config = self._with_flags(self._document)

    async def admit(self, client: Client) -> None:
        """Raises if another scheduler still uses one of our names. It retries until the Leases can be read."""
        trouble = Trouble(logger)
        while not self._admitted:
            try:
                await self._check_names(client, self._document)
                self._admitted = True
                self._warn_of_overrides()
            except KubeError as error:
                await trouble.pause(error)

    def running_original(self) -> str:
        """Why one of our names cannot be taken over yet, going by `pods`. A name that was free once stays so."""
        conflict = name_of_running(self.pods(), self._new_names(self.config), self._document.scheduler_leases)
        if not conflict:
            self._free_names = set(self.config.scheduler_names)
        return conflict

    async def until_other_than(self, config: PlannerConfig) -> None:
        while self.config == config:
            self._changed.clear()
            await self._changed.wait()

    async def until_other_pools(self, pools: Pools) -> None:
        while self.config.pools == pools:
            await self.until_other_than(self.config)

    async def follow(self, client: Client) -> None:
        """Keeps reloading the file. It polls, since a ConfigMap changes by a symlink swap further up the path."""
        while self._path:
            await asyncio.sleep(POLL_SECONDS)
            await self.poll(client)

    async def poll(self, client: Client) -> None:
        """Reads the file once. New content counts when two polls in a row see it, as it may be half written."""
        try:
            before, self._seen = self._seen, await asyncio.to_thread(self._read)
            if self._seen == self._accepted:
                self._refusal = ""
            elif self._seen == before:
                await self._check_names(client, document := parse(self._seen))
                self._accept(document)
        except (ConfigError, KubeError) as error:
            if str(error) != self._refusal:
                self._refusal = str(error)
                logger.error("cannot reload %s, so the last good configuration stays: %s", self._path, error)

    async def watch_names(self, client: Client) -> None:
        """Warns when a scheduler whose name we took over comes back. Stopping would leave our other names unserved."""
        said = ""
        while True:
            await asyncio.sleep(_NAME_CHECK_SECONDS)
            with suppress(KubeError):  # the leader's own Lease reports an API server that is away
                names, leases = self.config.scheduler_names, self._document.scheduler_leases
                taken = (name for name in names if name in self._free_names)
                conflict = await name_in_use(client, names, leases) or name_of_running(self.pods(), taken, leases)
                if conflict and conflict != said:
                    logger.warning("two schedulers place the same pods, since %s", conflict)
                said = conflict

    def _accept(self, document: Configuration) -> None:
        self._accepted, self._document, self._refusal = self._seen, document, ""
        before, self.config = self.config, self._with_flags(document)
        logger.info("reloaded %s%s", self._path, "" if self.config != before else "; no setting in force has changed")
        self._warn_of_overrides()
        self._changed.set()

    async def _check_names(self, client: Client, document: Configuration) -> None:
        config, leases = self._with_flags(document), document.scheduler_leases
        by_lease = await name_in_use(client, config.scheduler_names, leases)
        if conflict := by_lease or name_of_running(self.pods(), self._new_names(config), leases):
            raise ConfigError(conflict)

    def _new_names(self, config: PlannerConfig) -> list[str]:
        return [name for name in config.scheduler_names if name not in self._free_names]

    def _with_flags(self, document: Configuration) -> PlannerConfig:
        return replace(document.planner_config(), **{flag.field: flag.value for flag in self._flags})

    def _warn_of_overrides(self) -> None:
        written, defaults = self._document.planner_config(), PlannerConfig()
        for name, field, value in self._flags:
            if getattr(written, field) not in (value, getattr(defaults, field)):
                logger.warning("%s overrides what %s says", name, self._path)

    def _read(self) -> bytes:
        if self._path is None:
            return b""
        return read_limited(self._open)

    def _open(self) -> BinaryIO:
        assert self._path is not None
        if self._path.exists() and not self._path.is_file():  # a pipe would read as empty the second time
            raise ConfigError("it is not a regular file")
        return self._path.open("rb")
