"""The pods and PodGroups that the operators of training, serving and data jobs would make. See docs/jobs.md."""

from collections.abc import Callable, Iterator

from moorage._simulation.manifests import Json, Manifest
from moorage._simulation.operators import kubeflow, ray, sets, spark, trainer
from moorage._simulation.operators.making import Setup

_OPERATORS: dict[tuple[str, str], Callable[[Manifest, Setup], Iterator[Json]]] = {
    ("kubeflow.org", "PyTorchJob"): kubeflow.pytorch_job,
    ("kubeflow.org", "MPIJob"): kubeflow.mpi_job,
    (trainer.GROUP, "TrainJob"): trainer.train_job,
    ("ray.io", "RayCluster"): ray.ray_cluster,
    ("ray.io", "RayJob"): ray.ray_job,
    ("sparkoperator.k8s.io", "SparkApplication"): spark.spark_application,
    ("leaderworkerset.x-k8s.io", "LeaderWorkerSet"): sets.leader_worker_set,
    ("jobset.x-k8s.io", "JobSet"): sets.job_set,
}
JOBS = frozenset(_OPERATORS)
RUNTIMES = frozenset((trainer.GROUP, kind) for kind in trainer.RUNTIME_KINDS)


def made_from(job: Manifest, setup: Setup) -> Iterator[Manifest]:
    with job.blamed():
        for body in _OPERATORS[job.group, job.kind](job, setup):
            yield Manifest(body, job.place)
