"""Actions: the ways to start a job. An attempt runs them in order until one succeeds, as Volcano does."""

from moorage.scheduling._actions.action import Action
from moorage.scheduling._actions.allocate import Allocate
from moorage.scheduling._actions.backfill import Backfill
from moorage.scheduling._actions.defragment import Defragment
from moorage.scheduling._actions.preempt import Preempt
from moorage.scheduling._actions.reclaim import Reclaim
from moorage.scheduling._actions.reserve import Reserve

ACTIONS: tuple[type[Action], ...] = (Allocate, Backfill, Defragment, Reclaim, Preempt, Reserve)
