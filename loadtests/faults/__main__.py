"""Kills, freezes and hinders the parts of a whole installation under pod churn, and checks what Kubernetes holds."""

import argparse
import logging
import sys

from loadtests.faults import schedule, trial
from loadtests.rig.running import run_in_folder


def main() -> int:
    parser = argparse.ArgumentParser("python -m loadtests.faults", description=__doc__)
    parser.add_argument("--faults", type=int, default=500)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--pools", type=int, choices=(1, 2), default=2)
    parser.add_argument("--large-gang", type=int, default=trial.LARGE_GANG, help="about how many members it has")
    given = parser.parse_args()
    logging.getLogger("moorage.lab").setLevel(logging.ERROR)  # its kubelets would report each outage
    rounds = schedule.rounds(given.seed, given.faults)
    sizes = {"two_pools": given.pools == 2, "large_gang": given.large_gang}
    failed = run_in_folder("faults", lambda folder: trial.run(folder, given.seed, rounds, **sizes))
    if not failed:
        print("Nothing was held twice, nothing leaked, no limit was broken, and every pod that fitted was bound.")
    return failed


if __name__ == "__main__":
    sys.exit(main())
