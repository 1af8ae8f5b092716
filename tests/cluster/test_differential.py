"""The same problems go to the real kube-scheduler and to Moorage. For the exceptions, see `dra_problems`."""

import asyncio
import copy
from collections import Counter

import pytest

from moorage.lab import programs
from moorage.lab.control_plane import control_plane
from moorage.lab.nats_server import nats_server
from tests.support.cluster import Cluster
from tests.support.dra_check import faults, results_of
from tests.support.dra_contest import OURS, THEIRS, contest
from tests.support.dra_problems import FEATURES, random_problem, selector_problem
from tests.support.dra_selectors import FAILING, FALSE, TRUE

SEEDS = range(320)
SELECTORS = TRUE + FALSE + FAILING
PREFIXES = {THEIRS: "k", OURS: "m"}

both = pytest.mark.parametrize("scheduler", PREFIXES)


@pytest.fixture(scope="module")
def outcomes(nats_program, tmp_path_factory):
    """By scheduler: the random problems, then the selectors."""
    folder, kubernetes = tmp_path_factory.mktemp("differential"), programs.kubernetes()
    problems = {
        scheduler: [random_problem(f"{prefix}{seed}", seed) for seed in SEEDS]
        + [selector_problem(f"{prefix}-cel{index}", expression) for index, expression in enumerate(SELECTORS)]
        for scheduler, prefix in PREFIXES.items()
    }

    async def run():
        async with (
            control_plane(kubernetes, folder / "plane", controllers=()) as plane,
            nats_server(nats_program, folder / "nats") as nats,
            plane.client() as client,
        ):
            cluster = Cluster(plane, client, nats, folder)
            try:
                return await contest(cluster, problems)
            finally:
                for process in cluster.processes:
                    process.stop(grace_seconds=0)
                    assert "Traceback" not in (log := process.log.read_text()), log

    return asyncio.run(run())


@pytest.mark.long
def test_they_agree_on_which_problems_fit(outcomes):
    disagreements = {
        f"seed {seed}": {THEIRS: theirs.pod.message or "fits", OURS: ours.pod.message or "fits"}
        for seed, theirs, ours in zip(SEEDS, outcomes[THEIRS], outcomes[OURS], strict=False)
        if theirs.fits != ours.fits
    }
    assert disagreements == {}


def test_every_feature_is_in_problems_that_fit_and_in_problems_that_do_not(outcomes):
    random = outcomes[THEIRS][: len(SEEDS)]
    assert 0.35 < sum(outcome.fits for outcome in random) / len(random) < 0.65
    seen = Counter((feature, outcome.fits) for outcome in random for feature in outcome.problem.features)
    print(f"{sum(outcome.fits for outcome in random)} of {len(random)} fit", dict(sorted(seen.items())))
    for feature in FEATURES.keys() - {"incomplete"}:
        assert min(seen[feature, True], seen[feature, False]) >= 15, feature
    assert seen["incomplete", False] > seen["incomplete", True] == 0


@both
def test_every_allocation_is_valid(outcomes, scheduler):
    found = {
        problem.name: faults(problem, pod.manifest, claims, upstream=scheduler == THEIRS)
        for problem, pod, claims in outcomes[scheduler]
        if pod.node
    }
    assert {name: own for name, own in found.items() if own} == {}


@both
def test_a_pod_that_does_not_fit_holds_nothing(outcomes, scheduler):
    for problem, pod, claims in outcomes[scheduler]:
        if not pod.node:
            before = {claim["metadata"]["name"]: claim.get("status", {}) for claim in problem.claims + problem.stored}
            assert {name: claim["status"] for name, claim in claims.items()} == before


@both
def test_selectors_are_true_or_false_or_fail_as_listed(outcomes, scheduler):
    failure = {THEIRS: "SchedulerError", OURS: "InvalidSpec"}[scheduler]
    expected = dict.fromkeys(TRUE, "fits") | dict.fromkeys(FALSE, "Unschedulable") | dict.fromkeys(FAILING, failure)
    found = ["fits" if outcome.fits else outcome.pod.reason for outcome in outcomes[scheduler][len(SEEDS) :]]
    assert dict(zip(SELECTORS, found, strict=True)) == expected


def spoiled(problem, claims):
    """The claims with one thing changed, in many ways."""
    devices = [(each["spec"]["pool"]["name"], d["name"]) for each in problem.slices for d in each["spec"]["devices"]]
    changes = [
        lambda claim: claim["metadata"].pop("finalizers"),
        lambda claim: claim["status"]["reservedFor"][0].update(uid="another"),
        lambda claim: claim["status"]["allocation"].pop("nodeSelector", None),
        lambda claim: claim["status"]["allocation"]["devices"].get("config", []).reverse(),
        lambda claim: results_of(claim).pop(),
        lambda claim: results_of(claim)[0].update(adminAccess=True),
        lambda claim: results_of(claim)[0].update(consumedCapacity={"lanes": "11"}),
        lambda claim: results_of(claim)[0].pop("shareID", None),
        *(lambda claim, p=pool, d=device: results_of(claim)[0].update(pool=p, device=d) for pool, device in devices),
    ]
    name = problem.claims[0]["metadata"]["name"]
    for change in changes:
        change(claim := copy.deepcopy(claims[name]))
        yield claims | {name: claim}


def test_the_check_notices_a_breach_of_each_rule(outcomes):
    """kube-scheduler itself breaks the rule on tolerations."""
    rules = {
        fault.partition(":")[0]
        for problem, pod, claims in outcomes[THEIRS]
        if pod.node
        for variant in spoiled(problem, claims)
        for fault in faults(problem, pod.manifest, variant)
    }
    assert rules == {
        *("offer", "count", "selectors", "twice", "match", "distinct", "adminAccess", "counters", "taints"),
        *("tolerations", "share", "shareID", "capacity", "config", "nodeSelector", "finalizer", "reservedFor"),
    }
