"""The job objects that make a PodGroup first, and their pods only once it is admitted."""

from msgspec import Raw, field

from moorage.kube.wire.meta import Metadata, Object, Wire
from moorage.kube.wire.nesting import decoder
from moorage.model.gangs import OwnerApi


class _PodSpec(Wire):
    scheduler_name: str = ""


class _Template(Wire):
    spec: _PodSpec = field(default_factory=_PodSpec)


class _Task(Wire):
    template: _Template = field(default_factory=_Template)


class _Spec(Wire):
    scheduler_name: str = ""
    tasks: list[_Task] = []
    pytorch_replica_specs: dict[str, _Task] = {}


class _Job(Object):
    spec: _Spec = field(default_factory=_Spec)


_decode_job = decoder(_Job)


def scheduler_names(raw: Raw) -> tuple[str, ...]:
    """The scheduler names that a job's pods will have. Empty if the job leaves that to its operator."""
    spec = _decode_job(raw).spec
    tasks = (*spec.tasks, *spec.pytorch_replica_specs.values())
    names = {task.template.spec.scheduler_name or spec.scheduler_name for task in tasks} or {spec.scheduler_name}
    return tuple(sorted(filter(None, names)))


def owner_of(meta: Metadata) -> str:
    """The job that owns a PodGroup, as `API/name`. Empty if its owner is of no kind that is watched."""
    kinds = {(api.value, api.kind) for api in OwnerApi}
    owners = ((each.api_version.partition("/")[0], each) for each in meta.owner_references)
    return next((f"{group}/{each.name}" for group, each in owners if (group, each.kind) in kinds), "")
