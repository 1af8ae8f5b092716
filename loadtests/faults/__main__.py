"""Kills, freezes and cuts off the parts of a whole installation under pod churn, and checks what Kubernetes holds."""

import argparse
import logging
import sys

from loadtests.faults import schedule, trial
from loadtests.rig.running import run_in_folder


def main() -> int:
    parser = argparse.ArgumentParser("python -m loadtests.faults", description=__doc__)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--pools", type=int, choices=(1, 2), default=2)
    given = parser.parse_args()
    logging.getLogger("moorage.lab").setLevel(logging.ERROR)  # its kubelets would report each outage
    rounds = schedule.rounds(given.seed, given.faults)
    failed = run_in_folder("faults", lambda folder: trial.run(folder, given.seed, rounds, two_pools=given.pools == 2))
    if not failed:
        print("Nothing was held twice, nothing leaked, and every pod that fitted was bound.")
    return failed


if __name__ == "__main__":
    sys.exit(main())
