"""Packs a production trace and other mixes through the real planner, and says how much of the capacity is allocated.

Usage: python -m loadtests.packing --trace DIR [--mix NAME...] [--strategy NAME...] [--seeds N] [--every N]
"""

import argparse
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from loadtests.packing.mixes import NODE_LIST, OF_THE_TRACE, OF_ZONES, POD_LIST, Mix, TraceError, read_trace
from loadtests.packing.trial import percent_allocated
from moorage.model.policies import Strategy

TARGET = 95.4
"""What FGD allocates of the whole default trace, as the mean of ten seeds."""
_SEEDS = 10
_STRATEGIES = [each.value for each in (Strategy.LEAST_ALLOCATED, Strategy.MOST_ALLOCATED, Strategy.LEAST_FRAGMENTED)]


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m loadtests.packing", description=__doc__.partition("\n")[0])
    parser.add_argument("--trace", type=Path, metavar="DIR", help=f"the folder that holds {NODE_LIST} and the pod list")
    parser.add_argument("--pods", default=POD_LIST, metavar="FILE", help="the pod list; default: %(default)s")
    parser.add_argument("--mix", nargs="+", choices=[*OF_THE_TRACE, *OF_ZONES], default=["trace"])
    parser.add_argument(
        "--strategy", nargs="+", choices=[*_STRATEGIES, "default"], default=[Strategy.LEAST_FRAGMENTED.value]
    )
    parser.add_argument("--seeds", type=positive, default=_SEEDS)
    parser.add_argument("--every", type=positive, default=1, metavar="N", help="use only every Nth node")
    parser.add_argument("--processes", type=positive, default=1, help="how many seeds run at once")
    return parser


def _mix(name: str, arguments: argparse.Namespace) -> Mix:
    if name not in OF_ZONES and arguments.trace is None:
        raise TraceError(f"the mix {name} needs --trace; docs/packing.md says where to get it")
    mix = OF_ZONES.get(name) or OF_THE_TRACE[name](read_trace(arguments.trace, arguments.pods))
    return mix._replace(machines=mix.machines[:: arguments.every])


def _timed(mix: Mix, strategy: Strategy | None, seed: int) -> tuple[float, float]:
    began = time.process_time()
    return percent_allocated(mix, strategy, seed), time.process_time() - began


def main() -> int:
    arguments = _parser().parse_args()
    try:
        mixes = {name: _mix(name, arguments) for name in arguments.mix}
    except TraceError as error:
        sys.exit(f"loadtests.packing: {error}")
    print(f"{'mix':14}{'strategy':17}{'nodes':>6}{'mean, %':>9}{'least':>7}{'most':>7}{'CPU s a seed':>14}")
    means = {}
    for name, mix in mixes.items():
        for strategy in (None if each == "default" else Strategy(each) for each in arguments.strategy):
            with ProcessPoolExecutor(arguments.processes) as pool:
                found, times = zip(*pool.map(partial(_timed, mix, strategy), range(arguments.seeds)), strict=True)
            means[name, strategy], seconds = statistics.mean(found), statistics.mean(times)
            figures = f"{means[name, strategy]:9.2f}{min(found):7.2f}{max(found):7.2f}{seconds:14.1f}"
            print(f"{name:14}{strategy or 'default':17}{len(mix.machines):6}{figures}", flush=True)
    mean = means.get(("trace", Strategy.LEAST_FRAGMENTED))
    if mean is None or arguments.every > 1 or arguments.seeds < _SEEDS or arguments.pods != POD_LIST:
        return 0
    print(f"The target of {TARGET}% on the trace is {'met' if mean >= TARGET else 'missed'}.")
    return mean < TARGET


if __name__ == "__main__":
    sys.exit(main())
