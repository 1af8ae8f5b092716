"""Compares this code with an earlier release, in turns: the planner alone, and the time to the first Binding.

The release runs on this environment's libraries and nats-server. The exit status is 1 if a target is missed.
"""

import argparse
import asyncio
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from functools import partial
from pathlib import Path

import uvloop

from loadtests.race import contenders, objects
from loadtests.race.preparing import copy_of, prepared
from loadtests.race.report import Comparison
from loadtests.race.rows import ROWS, Contender
from loadtests.race.workloads import PODS, Workload
from moorage.lab import programs

_HERE = Path(__file__).parent.parent
_LEAST_RATE, _MOST_START_UP = 1.5, 0.5


def unpack(commit: str, folder: Path) -> None:
    archive = subprocess.check_output(["git", "archive", commit], cwd=_HERE)
    subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)


def _python_path(tree: Path) -> str:
    return os.pathsep.join([str(tree / "libs"), str(tree / "services")])


async def planner_rate(tree: Path) -> float:
    """From the tree's own load test, which exits with 1 below its own target."""
    command, variables = ("-m", "loadtests.planner", "5000"), os.environ | {"PYTHONPATH": _python_path(tree)}
    child = await asyncio.create_subprocess_exec(
        sys.executable, *command, cwd=tree, env=variables, stdout=subprocess.PIPE
    )
    printed, _ = await child.communicate()
    return float(printed.splitlines()[1].split()[3])


async def start_up_seconds(workload: Workload, etcd: Path, tree: Path) -> float:
    async with copy_of(etcd) as plane:
        began, variables = time.monotonic(), [f"PYTHONPATH={_python_path(tree)}"]
        process = contenders.start(Contender.MOORAGE, workload, plane, programs.nats_server(), variables=variables)
        bound = objects.changes(plane.kubeconfig, PODS, fieldSelector="spec.nodeName!=", resourceVersion="0")
        try:
            async with asyncio.timeout(120), aclosing(bound):
                _, at = await anext(bound)
        except TimeoutError:
            raise process.failure("has bound nothing") from None
        finally:
            process.stop(grace_seconds=0)
    return at - began


async def in_turns(measure: Callable[[Path], Awaitable[float]], release: Path, rounds: int) -> list[list[float]]:
    figures: dict[Path, list[float]] = {_HERE: [], release: []}
    for number in range(rounds):
        for tree in reversed(figures) if number % 2 else figures:
            figures[tree].append(await measure(tree))
    print(
        *(
            f"{name}: {', '.join(f'{x:.2f}' for x in figures[tree])}"
            for name, tree in (("now", _HERE), ("release", release))
        ),
        sep="; ",
    )
    return list(figures.values())


async def compare(release: Path, store: Path, rounds: int) -> bool:
    found = [Comparison("the planner's rate", *await in_turns(planner_rate, release, rounds), _LEAST_RATE)]
    print(found[-1], flush=True)
    for workload in (ROWS["spread"].workload, ROWS["plain"].workload):
        measure = partial(start_up_seconds, workload, await prepared(workload, store))
        what = f"the seconds to the first Binding, with {workload.nodes:,} nodes and {workload.pods:,} pods"
        found.append(Comparison(what, *await in_turns(measure, release, rounds), _MOST_START_UP, at_most=True))
        print(found[-1], flush=True)
    return all(each.is_met for each in found)


def main() -> int:
    parser = argparse.ArgumentParser("python -m loadtests.release", description=__doc__)
    parser.add_argument("commit", nargs="?", default="93fb4f4", help="by default that of 0.1.0")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="as for the race")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="moorage-release-") as scratch:
        (release := Path(scratch) / "release").mkdir()
        unpack(given.commit, release)
        for tree in (_HERE, release):
            subprocess.run([sys.executable, "-m", "compileall", "-q", "libs", "services"], cwd=tree, check=True)
        (store := (given.keep or Path(scratch)).resolve()).mkdir(parents=True, exist_ok=True)
        return not uvloop.run(compare(release, store, given.rounds))


if __name__ == "__main__":
    sys.exit(main())
