"""Times small pods on a calm cluster, and again while gangs, controllers, policies and webhooks make trouble."""

import argparse
import sys
from dataclasses import fields

from loadtests.busy import trial
from loadtests.busy.sizes import Sizes
from loadtests.rig.running import run_in_folder


def main() -> int:
    parser = argparse.ArgumentParser("python -m loadtests.busy", description=__doc__)
    for each in fields(Sizes):
        flag, help_ = f"--{each.name.replace('_', '-')}", f"{each.metadata['help']} (%(default)g)"
        parser.add_argument(flag, type=each.type, default=each.default, metavar="N", help=help_)
    sizes = Sizes(**vars(parser.parse_args()))
    if problem := sizes.problem():
        parser.error(problem)
    return run_in_folder("busy", lambda folder: trial.run(folder, sizes))


if __name__ == "__main__":
    sys.exit(main())
