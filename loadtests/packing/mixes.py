"""The clusters and the streams of pods that are packed: a production trace, variations of it, and CPU zones."""

import csv
import random
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

NODE_LIST = "openb_node_list_gpu_node.csv"
POD_LIST = "openb_pod_list_default.csv"
WHOLE_GPU = 1000
_OVERLOAD_PERCENT = 130


class Machine(NamedTuple):
    name: str
    millicores: int
    mib: int
    gpus: int = 0
    model: str = ""
    zones: int = 0
    """If it has any, its pods are pinned, each in one zone."""


class Job(NamedTuple):
    millicores: int
    mib: int
    gpus: int = 0
    share: int = 0
    """Of each GPU, in thousandths."""
    models: tuple[str, ...] = ()


class Mix(NamedTuple):
    machines: list[Machine]
    jobs: list[Job]

    @property
    def is_of_zones(self) -> bool:
        return bool(self.machines[0].zones)

    @property
    def capacity(self) -> int:
        """Of what is being packed: thousandths of a GPU, or in zones of a CPU."""
        return sum(each.millicores if self.is_of_zones else each.gpus * WHOLE_GPU for each in self.machines)

    def size_of(self, job: Job) -> int:
        return job.millicores if self.is_of_zones else job.gpus * job.share

    def arrivals(self, seed: int) -> list[Job]:
        """The list, and then copies drawn from it, until one would pass 130% of the capacity. Then shuffled."""
        dice, left = random.Random(seed), self.capacity * _OVERLOAD_PERCENT // 100
        unused, stream = dice.sample(self.jobs, len(self.jobs)), []
        while (left := left - self.size_of(job := unused.pop() if unused else dice.choice(self.jobs))) >= 0:
            stream.append(job)
        dice.shuffle(stream)
        return stream


class TraceError(Exception):
    pass


def read_trace(folder: Path, pod_list: str = POD_LIST) -> Mix:
    mix = Mix(list(_read(folder / NODE_LIST, _machine)), list(_read(folder / pod_list, _job)))
    if not (any(each.gpus for each in mix.machines) and any(map(mix.size_of, mix.jobs))):
        raise TraceError(f"{folder} lists no node with a GPU, or no pod that asks for one")
    return mix


def _read(path: Path, parse: Callable) -> Iterator:
    try:
        with path.open(newline="") as file:
            rows = csv.DictReader(file, restval="")
            yield from map(parse, rows)
    except OSError as error:
        raise TraceError(f"{path} cannot be read: {error.strerror}") from None
    except KeyError as error:
        raise TraceError(f"{path} has no column {error}") from None
    except (ValueError, csv.Error) as error:
        raise TraceError(f"{path}, line {rows.line_num}: {error}") from None


def _amounts(row: dict[str, str], *columns: str) -> list[int]:
    if wrong := [column for column in columns if not row[column].isdecimal()]:
        raise ValueError(f"{wrong[0]} is {row[wrong[0]]!r}, not a whole number")
    return [int(row[column]) for column in columns]


def _machine(row: dict[str, str]) -> Machine:
    return Machine(row["sn"], *_amounts(row, "cpu_milli", "memory_mib", "gpu"), row["model"])


def _job(row: dict[str, str]) -> Job:
    millicores, mib, gpus, share = _amounts(row, "cpu_milli", "memory_mib", "num_gpu", "gpu_milli")
    models = tuple(sorted(set(filter(None, row.get("gpu_spec", "").split("|")))))
    return Job(millicores, mib, gpus, share if gpus == 1 else WHOLE_GPU, models)


def _reweighted(trace: Mix, times: int, chosen: Callable[[Job], bool]) -> Mix:
    return trace._replace(jobs=[job for job in trace.jobs for _ in range(times if chosen(job) else 1)])


def _choosy(trace: Mix) -> Mix:
    """A third of the pods with GPUs name the model of a GPU that is drawn from the nodes which could hold them."""
    dice = random.Random(0)

    def model_for(job: Job) -> tuple[str, ...]:
        homes = [each for each in trace.machines if each.gpus >= job.gpus and each.millicores >= job.millicores]
        return (dice.choices(homes, [each.gpus for each in homes])[0].model,) if homes else ()

    jobs = [job._replace(models=model_for(job)) if job.gpus and dice.random() < 1 / 3 else job for job in trace.jobs]
    return trace._replace(jobs=jobs)


def _synthetic(trace: Mix) -> Mix:
    """Only the nodes are the trace's. Each pod asks for 2 to 18 CPUs for each GPU, and 4 GiB for each CPU."""
    sizes = [(1, 125), (1, 250), (1, 400), (1, 500), (1, 700), (1, 1000), (1, 1000), (2, 1000), (4, 1000)]
    asked = [(cpus * gpus * share, gpus, share) for gpus, share in sizes for cpus in (2, 6, 12, 18)]
    return trace._replace(jobs=[Job(millicores, millicores * 4096 // 1000, *gpu) for millicores, *gpu in asked])


def _zoned(*sizes: tuple[int, int]) -> Mix:
    """Each size is CPUs and GiB. A zone has 24 and 96."""
    machines = [Machine(f"node-{index:03}", 48_000, 192 * 1024, zones=2) for index in range(200)]
    return Mix(machines, [Job(cpus * 1000, gib * 1024) for cpus, gib in sizes])


OF_THE_TRACE: dict[str, Callable[[Mix], Mix]] = {
    "trace": lambda trace: trace,
    "shares": lambda trace: _reweighted(trace, 4, lambda job: job.gpus == 1 and job.share < WHOLE_GPU),
    "multi": lambda trace: _reweighted(trace, 10, lambda job: job.gpus > 1),
    "cpu": lambda trace: _reweighted(trace, 2, lambda job: not job.gpus),
    "models": _choosy,
    "synthetic": _synthetic,
}
OF_ZONES = {
    "zones-even": _zoned((2, 8), (4, 16), (8, 32), (16, 64)),
    "zones-odd": _zoned((5, 10), (7, 14), (9, 18), (12, 24)),
    "zones-memory": _zoned((2, 16), (4, 8), (4, 32), (8, 16), (8, 64), (16, 32)),
}
