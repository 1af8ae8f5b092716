"""Runs `moorage simulate` in this process, on tables that are written to files first."""

import csv
import json

from tests.support.exports import moorage

JOBS = "name,tenant,submit_s,duration_s,gpus"
TENANTS = "tenant,deserved_gpus"


def table(path, *lines):
    path.write_text("".join(f"{line}\n" for line in lines))
    return path


class Simulated:
    """What one command gave: the figures of its last run, and each job's row by its name."""

    def __init__(self, folder, *arguments):
        written = folder / "results.csv"
        self.runs = json.loads(moorage("simulate", *arguments, "--json", "--jobs-csv", written))
        self.total, self.queues = self.runs[-1]["total"], {each["queue"]: each for each in self.runs[-1]["queues"]}
        self.rows = list(csv.DictReader(written.read_text("utf-8-sig").splitlines()))
        self.jobs = {row["name"]: row for row in self.rows}

    def column(self, name):
        return {job: float(row[name]) if row[name] else None for job, row in self.jobs.items()}


def simulate(folder, jobs, *flags, tenants=(), header=JOBS, tenants_header=TENANTS):
    queues = ("--tenants", table(folder / "tenants.csv", tenants_header, *tenants)) if tenants else ()
    return Simulated(folder, table(folder / "jobs.csv", header, *jobs), *queues, *flags)
