"""The planner places and evicts as release 0.1.0 did."""

import pytest

from tests.compat.names import RELEASE
from tests.compat.workloads import WORKLOADS, decisions

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def recorded(workload):
    return (RELEASE / "decisions" / f"{workload}.txt").read_text().splitlines()


@pytest.mark.parametrize("workload", WORKLOADS)
def test_placements_and_victims_are_the_recorded_ones_in_the_same_order(workload):
    assert decisions(workload) == recorded(workload)


def test_a_changed_weight_departs_from_the_recording():
    assert decisions("gangs", weights={"resources": 0}) != recorded("gangs")
