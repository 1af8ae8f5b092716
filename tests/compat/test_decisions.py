"""The planner places and evicts as release 0.1.0 did, given the settings for that release's scores."""

import re
import textwrap
from pathlib import Path

import pytest

from moorage.planner.configuration.parsing import parse
from moorage.scheduling._preemption.priority import LowerPriority
from tests.compat.names import RELEASE
from tests.compat.workloads import WORKLOADS, decisions

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

CHANGELOG = Path(__file__).parents[2] / "CHANGELOG.md"


def old_scores():
    """The settings that the upgrade steps give for the scores of 0.1.0."""
    text = re.search(r"For the scores of 0\.1\.0.*?```yaml\n(.*?)```", CHANGELOG.read_text(), re.DOTALL)[1]
    config = parse(textwrap.dedent(text).encode()).planner_config()
    return {"weights": config.weights, "resource_scoring": config.resource_scoring}


def recorded(workload):
    return (RELEASE / "decisions" / f"{workload}.txt").read_text().splitlines()


@pytest.fixture
def needless_evictions(monkeypatch):
    """Undoes one correction: 0.1.0 did not look first at nodes where another preemptor's victims leave enough room."""
    bound = LowerPriority.fewest_victims
    monkeypatch.setattr(LowerPriority, "fewest_victims", lambda *given: bound(*given).clip(min=1))


@pytest.mark.parametrize("workload", WORKLOADS)
def test_placements_and_victims_are_the_recorded_ones_in_the_same_order(workload, needless_evictions):
    assert decisions(workload, **old_scores()) == recorded(workload)


def test_sharing_the_room_of_victims_spares_pods_that_were_evicted():
    now, then = decisions("starvation", **old_scores()), recorded("starvation")
    assert [sum(": evict " in line for line in lines) for lines in (now, then)] == [9, 13]


def test_a_changed_weight_departs_from_the_recording(needless_evictions):
    settings = old_scores()
    assert decisions("gangs", **settings | {"weights": settings["weights"] | {"resources": 0}}) != recorded("gangs")
