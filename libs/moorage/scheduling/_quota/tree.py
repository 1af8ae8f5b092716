"""The tree of queues, and the amounts that are in force for each once its siblings and its parent are considered."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator

from moorage.model._queues import ROOT_NAMES, SYSTEM_QUOTA, Queue, QueueApi
from moorage.model.config import PlannerConfig
from moorage.model.quantities import Resources
from moorage.model.values import quote
from moorage.model.waivers import Waiver

DEEPEST = 64
"""How many levels the tree may have."""


class QueueInfo:
    """A queue in the tree. One that is not in it, because it is missing or misplaced, has an empty `path`."""

    def __init__(self, spec: Queue, key: str, *, exists: bool = True) -> None:
        self.spec, self.key = spec, key
        self.exists = exists
        """Whether there is an object for it."""
        self.parent: QueueInfo = self
        self.children: list[QueueInfo] = []
        self.path: tuple[QueueInfo, ...] = ()
        """The queue and its ancestors, without the root."""
        self.guarantee: Resources = {}
        self.deserved: Resources = {}
        self.named: Resources = {}
        """What it deserves before any shrinking."""
        self.uncut: Resources = {}
        """The same, before it is cut to the limit."""
        self.governed: tuple[str, ...] = ()
        """The resources that any of its children deserves. Empty stands for all but `pods`."""
        self.limited: frozenset[str] = frozenset()
        """The resources for which it, or a queue above it, has a limit."""
        self.problem = ""
        """Why its pods are invalid."""
        self.closed = ""
        """Why it admits nothing for now."""
        self.min_run_ms = spec.min_run_ms
        self.is_shared = False
        """Whether it serves every pool separately, since its subtree has no amounts."""
        self.pool = spec.pool
        """The pool whose planner writes its status, and the only one that may use it unless it `is_shared`."""

    def __str__(self) -> str:
        return f"queue {self.key}" if self.key else "cluster"

    @property
    def is_leaf(self) -> bool:
        return not (self.children or self.spec.is_parent)

    def subtree(self) -> Iterator["QueueInfo"]:
        """The queue and all below it, parents first."""
        yield self
        for child in self.children:
            yield from child.subtree()


def is_waived(api: QueueApi, name: str, config: PlannerConfig) -> bool:
    """Whether the configuration says to treat the queue's pods as if they named none."""
    if api is QueueApi.VOLCANO:
        return Waiver.VOLCANO_QUEUES in config.waivers or name in config.volcano_queues
    return Waiver.ELASTIC_QUOTAS in config.waivers


def parting(one: QueueInfo, other: QueueInfo) -> tuple[QueueInfo, QueueInfo] | None:
    """The siblings at which the paths to the two queues part. None if they do not."""
    return next(((a, b) for a, b in zip(reversed(one.path), reversed(other.path), strict=False) if a is not b), None)


class Tree:
    """It is built anew whenever a queue's spec changes."""

    def __init__(self, objects: Iterable[Queue], config: PlannerConfig) -> None:
        self.root = QueueInfo(Queue(QueueApi.VOLCANO, ""), "", exists=False)
        self.queues: dict[str, QueueInfo] = {}
        self._config = config
        self._cut_to: Resources | None = None
        specs = _counting(objects, config)
        for spec in specs:
            self.queues[spec.key] = QueueInfo(spec, spec.key)
        self._add_implicit_parents([spec for spec in specs if spec.api is QueueApi.PLUGINS])
        for _, queue in sorted(self.queues.items()):
            self._link(queue)
        for top in list(self.root.children):
            self._descend(top, self.root)
            self._assign_to_pool(top)
        for queue in self.queues.values():
            if not (queue.path or queue.problem):
                queue.problem = self._why_detached(queue)
        self._name_amounts(self.root)
        self.guaranteed = frozenset(r for q in self.root.subtree() for r, amount in q.spec.guarantee.items() if amount)
        """The resources of which some queue has a guarantee."""

    def fit_to(self, capacity: Callable[[str], int]) -> bool:
        """Shrinks the amounts to what the cluster has. Returns whether that may have changed any."""
        cut_to = {resource: min(amount, capacity(resource)) for resource, amount in self.root.named.items()}
        if cut_to == self._cut_to:
            return False
        self._cut_to = self.root.deserved = cut_to
        for parent in self.root.subtree():
            guarantees = _shrunk([_cut(each.spec.guarantee, each.spec.limit) for each in parent.children], parent)
            deserved = _shrunk([each.named for each in parent.children], parent)
            for child, guarantee, amounts in zip(parent.children, guarantees, deserved, strict=True):
                child.guarantee, child.deserved = guarantee, _raised(amounts, guarantee)
        return True

    def _add_implicit_parents(self, quotas: list[Queue]) -> None:
        """scheduler-plugins' quotas may together use no more than the sum of their `min`."""
        for pool in sorted({each.pool for each in quotas}):
            total: Counter[str] = Counter()
            for each in quotas:
                total.update(each.deserved if each.pool == pool else {})
            key = _implicit_parent(pool)
            self.queues[key] = QueueInfo(Queue(QueueApi.PLUGINS, key, limit=dict(total), pool=pool), key, exists=False)

    def _link(self, queue: QueueInfo) -> None:
        spec = queue.spec
        name = _implicit_parent(spec.pool) if spec.api is QueueApi.PLUGINS and queue.exists else spec.parent
        if parent := self.root if not name or is_waived(spec.api, name, self._config) else self.queues.get(name):
            queue.parent = parent
            parent.children.append(queue)

    def _descend(self, queue: QueueInfo, parent: QueueInfo) -> None:
        spec, queue.path = queue.spec, (queue, *parent.path)
        queue.limited = parent.limited.union(spec.limit)
        queue.problem = parent.problem or (f"The {queue} cannot be read: {spec.problem}" if spec.problem else "")
        queue.closed = parent.closed or (f"The {queue} is {spec.closed}" if spec.closed else "")
        queue.min_run_ms = parent.min_run_ms if spec.min_run_ms is None else spec.min_run_ms
        if len(queue.path) == DEEPEST:
            queue.children = []
        for child in queue.children:
            self._descend(child, queue)

    def _assign_to_pool(self, top: QueueInfo) -> None:
        """Two planners cannot share a ceiling safely, so a subtree with amounts is in one pool's tree only."""
        subtree, pool = list(top.subtree()), top.spec.pool
        is_shared = not any(each.spec.has_amounts for each in subtree)
        for each in subtree:
            each.is_shared, each.pool = is_shared, pool
        if not (is_shared or pool == self._config.pool):
            self.root.children.remove(top)
            for each in subtree:
                each.path = ()
                each.problem = (
                    f"The {top} belongs to the pool {quote(pool)} by its annotation scheduling.moorage.io/pool,"
                    f" and the pod to the pool {self._config.pool}"
                )

    def _why_detached(self, queue: QueueInfo) -> str:
        seen: dict[QueueInfo, None] = {}
        while queue not in seen and len(seen) < DEEPEST:
            seen[last := queue] = None
            queue = queue.parent
        field = "spec.parent" if last.spec.api is QueueApi.VOLCANO else "label quota.scheduling.koordinator.sh/parent"
        if queue not in seen:
            return f"The {next(iter(seen))} lies more than {DEEPEST} levels deep, by its {field}"
        why = "leads back to it in a cycle" if last.spec.parent in self.queues else "does not exist"
        return f"The {field} of the {last} is {quote(last.spec.parent)}, which {why}"

    def _name_amounts(self, queue: QueueInfo) -> None:
        below: Counter[str] = Counter()
        for child in queue.children:
            self._name_amounts(child)
            below.update(child.named)
        queue.governed = tuple(sorted(+below))
        queue.uncut = _raised({**below, **queue.spec.deserved}, queue.spec.guarantee)
        queue.named = _cut(queue.uncut, queue.spec.limit)


def _counting(objects: Iterable[Queue], config: PlannerConfig) -> list[Queue]:
    """The objects that count. Of those with one name, or of scheduler-plugins' in one namespace, it is the oldest."""
    found: dict[str, Queue] = {}
    for each in sorted(objects, key=lambda each: (each.created, each.api, each.namespace, each.name)):
        if each.key not in (*ROOT_NAMES, SYSTEM_QUOTA) and not is_waived(each.api, each.name, config):
            found.setdefault(f"{each.namespace}/" if each.api is QueueApi.PLUGINS else each.key, each)
    return list(found.values())


def _implicit_parent(pool: str) -> str:
    return f"{QueueApi.PLUGINS}/{pool}"


def _raised(amounts: Resources, floor: Resources) -> Resources:
    return amounts | {resource: max(amount, amounts.get(resource, 0)) for resource, amount in floor.items()}


def _cut(amounts: Resources, limit: Resources) -> Resources:
    return {resource: min(amount, limit.get(resource, amount)) for resource, amount in amounts.items()}


def _shrunk(siblings: list[Resources], parent: QueueInfo) -> list[Resources]:
    """The siblings' amounts, in proportion, so that they sum to no more than their parent deserves."""
    total: Counter[str] = Counter()
    for each in siblings:
        total.update(each)
    has = parent.deserved
    return [{r: n * has[r] // total[r] if total[r] > has[r] else n for r, n in each.items()} for each in siblings]
