"""Races Moorage against the real kube-scheduler, with its rate limit lifted, and against bare API writes.

Every run gets a new control plane on a copy of the same data, and the contenders take turns.
The exit status is 1 if a target is missed, and 2 if a placement is invalid or a run fails.
"""

import argparse
import json
import math
import sys
import tempfile
from pathlib import Path

import uvloop

from loadtests.race import chart, report, running
from loadtests.race.preparing import prepared
from loadtests.race.rows import ROWS, Row
from moorage.kube.errors import KubeError
from moorage.lab import programs
from moorage.lab.errors import LabError


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m loadtests.race", description=__doc__)
    add = parser.add_argument
    add("workloads", nargs="*", metavar="WORKLOAD", help=f"of {', '.join(ROWS)}; all by default")
    add("--rounds", type=int, default=3, metavar="N", help="3 by default; 0 only prepares")
    add("--scale", type=float, default=1, metavar="F", help="multiplies the numbers of pods and nodes")
    add("--out", type=Path, default=Path("build"), metavar="DIR", help="for race.json and race.svg; build by default")
    add("--keep", type=Path, metavar="DIR", help="keeps the prepared etcd data there, for the next invocation")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.workloads if name not in ROWS]:
        parser.error(f"there is no workload {unknown[0]}; there are {', '.join(ROWS)}")
    if arguments.rounds < 0 or not 0 < arguments.scale < math.inf:
        parser.error("--rounds must be 0 or more, and --scale above 0")
    return arguments


async def race(rows: list[Row], rounds: int, store: Path, out: Path) -> bool:
    """Whether all targets are met. The files are written after each round, so an interruption loses only that one."""
    results: report.Results = {entry: [] for row in rows for entry in row.entries}
    data = {}
    for workload in dict.fromkeys(entry.workload for entry in results):
        print(f"preparing {workload.name}: {workload.pods:,} pods, {workload.nodes:,} nodes", flush=True)
        data[workload] = await prepared(workload, store)
    if not rounds:
        return True
    for number in range(rounds):
        print(f"\nRound {number + 1} of {rounds}, on {report.machine()}\n{report.heading()}", flush=True)
        for entry in reversed(results) if number % 2 else results:
            results[entry].append(result := await running.run(entry, data[entry.workload]))
            print(report.line(entry, [result]), flush=True)
            if result.faults:
                raise running.RaceError(f"{len(result.faults)} faults, such as: {'; '.join(result.faults[:5])}")
        (out / "race.json").write_text(json.dumps(report.document(rows, results), indent=2) + "\n")
        (out / "race.svg").write_text(chart.draw(rows, results))
    print(f"\nMedians\n{report.heading()}", *(report.line(*each) for each in results.items()), "", sep="\n")
    print(*(line for row in rows for line in report.verdict(row, results)), sep="\n")
    print(f"\nEvery placement was valid. The results are in {out / 'race.json'} and {out / 'race.svg'}.")
    return all(report.is_met(row, results) for row in rows)


def main() -> int:
    arguments = parse()
    rows = [ROWS[name].scaled(arguments.scale) for name in dict.fromkeys(arguments.workloads or ROWS)]
    try:
        programs.kubernetes()
        programs.nats_server()
        with tempfile.TemporaryDirectory(prefix="moorage-race-") as scratch:
            store = (arguments.keep or Path(scratch)).resolve()
            for folder in (store, arguments.out):
                folder.mkdir(parents=True, exist_ok=True)
            return 0 if uvloop.run(race(rows, arguments.rounds, store, arguments.out)) else 1
    except (running.RaceError, LabError, KubeError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
