"""Binds a backlog on the shipped nats-server and on the oldest supported one, in turns, and compares their speed.

The exit status is 1 if Moorage logs a warning, if a placement is invalid, or if each of three or more rounds on the
shipped server is slower than every round on the oldest.
"""

import argparse
import math
import statistics
import sys
from pathlib import Path

from loadtests.race import running
from loadtests.race.preparing import prepared
from loadtests.race.rows import ROWS, Contender, Entry
from loadtests.race.workloads import Workload
from loadtests.rig.running import FailedError, run_in_folder, warnings_in
from moorage.kube.errors import KubeError
from moorage.lab import programs
from moorage.lab.errors import LabError

_ROUNDS = 3
"""With fewer, noise alone too often puts all rounds on one server behind those on the other."""


def _servers() -> dict[str, Path]:
    """By version, the oldest first."""
    current = programs.nats_server()
    if programs.nats_version(current) < programs.minor(programs.NATS_VERSION):
        raise LabError(f"{current} is older than nats-server {programs.NATS_VERSION}, so there is nothing to compare")
    return {"{}.{}".format(*programs.nats_version(each)): each for each in (programs.oldest_nats_server(), current)}


async def measure(folder: Path, servers: dict[str, Path], workload: Workload, rounds: int) -> list[str]:
    """Returns what went wrong."""
    print(f"preparing {workload.pods:,} pods, {workload.nodes:,} nodes", flush=True)
    etcd = await prepared(workload, folder)
    rates: dict[str, list[float]] = {version: [] for version in servers}
    print(f"{'round':6}{'nats-server':12}{'pods/s':>8}{'server CPU, s':>15}{'server peak, MiB':>18}")
    for number in range(1, rounds + 1):
        for version in servers if number % 2 else reversed(servers):
            log = folder / f"round-{number}-{version}.log"
            result = await running.run(Entry(workload, Contender.MOORAGE), etcd, servers[version], log)
            cpu, memory = result.cpu_seconds[running.NATS], result.peak_mebibytes[running.NATS]
            print(f"{number:<6}{version:12}{result.rate:8.0f}{cpu:15.1f}{memory:18.0f}", flush=True)
            if problems := result.faults + warnings_in(log):
                raise FailedError(f"{len(problems)} problems on {version}, such as: {'; '.join(problems[:5])}")
            rates[version].append(result.rate)
    oldest, current = servers
    ratio = statistics.median(rates[current]) / statistics.median(rates[oldest])
    print(f"\nEvery pod was bound, with no warning. The median on {current} is {ratio:.2f} times that on {oldest}.")
    if max(rates[current]) < min(rates[oldest]) and rounds >= _ROUNDS:
        return [f"every round on {current} was slower than every round on {oldest}"]
    return []


def main() -> int:
    parser = argparse.ArgumentParser("python -m loadtests.backlog", description=__doc__)
    parser.add_argument("--rounds", type=int, default=_ROUNDS, metavar="N")
    parser.add_argument("--scale", type=float, default=1, metavar="F", help="of 10,000 pods and 5,000 nodes")
    given = parser.parse_args()
    if given.rounds < 1 or not 0 < given.scale < math.inf:
        parser.error("--rounds must be 1 or more, and --scale above 0")
    workload = ROWS["plain"].workload.scaled(given.scale)
    try:
        servers = _servers()
        return run_in_folder("backlog", lambda folder: measure(folder, servers, workload, given.rounds))
    except (running.RaceError, LabError, KubeError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
