"""Starts each contender as a process of its own."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path

from loadtests.race.rows import Contender
from loadtests.race.workloads import SCHEDULER, Workload
from moorage.lab.control_plane import ControlPlane
from moorage.lab.processes import Process


def start(
    contender: Contender,
    workload: Workload,
    plane: ControlPlane,
    nats: Path | None = None,
    log: Path | None = None,
    variables: Sequence[str] = (),
) -> Process:
    kubeconfig = f"--kubeconfig={plane.kubeconfig}"
    match contender:
        case Contender.KUBE:
            return plane.run("kube-scheduler", f"--config={_unlimited(plane)}", "--secure-port=0")
        case Contender.MOORAGE:
            arguments = ["moorage.cli", "run", kubeconfig, f"--data-dir={plane.directory / 'log'}"]
            if workload.configuration:
                (path := plane.directory / "moorage.json").write_text(json.dumps(workload.configuration))
                arguments.append(f"--config={path}")
        case Contender.BARE:
            arguments = ["loadtests.race.bare", str(plane.kubeconfig), json.dumps(vars(workload))]
    # Its own state folder keeps `moorage explain` and the like from finding this one.
    variables = [*variables, f"XDG_STATE_HOME={plane.directory}", *([f"MOORAGE_NATS_SERVER={nats}"] if nats else [])]
    command = ["env", *variables, sys.executable, "-m", *arguments]
    return Process(contender, command, log or plane.directory / "contender.log")


def _unlimited(plane: ControlPlane) -> Path:
    config = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": str(plane.kubeconfig), "qps": 100_000, "burst": 100_000},
        "leaderElection": {"leaderElect": False},
        "profiles": [{"schedulerName": SCHEDULER}],
    }
    (path := plane.directory / "scheduler.json").write_text(json.dumps(config))
    return path
