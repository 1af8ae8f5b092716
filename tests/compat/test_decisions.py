"""The planner places and evicts as release 0.1.0 did, given the settings for that release's scores."""

import re
import textwrap
from pathlib import Path

import pytest

from moorage.planner.configuration.parsing import parse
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


@pytest.mark.parametrize("workload", WORKLOADS)
def test_placements_and_victims_are_the_recorded_ones_in_the_same_order(workload):
    assert decisions(workload, **old_scores()) == recorded(workload)


def test_a_changed_weight_departs_from_the_recording():
    settings = old_scores()
    assert decisions("gangs", **settings | {"weights": settings["weights"] | {"resources": 0}}) != recorded("gangs")
