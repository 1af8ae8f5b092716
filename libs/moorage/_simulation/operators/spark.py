"""SparkApplication, of the Spark Operator. Spark itself makes the pods, and a webhook adds to them."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import field

from moorage._simulation.manifests import Json, Manifest
from moorage._simulation.operators.making import VOLCANO, Gang, Setup, merged, total_requests
from moorage._simulation.workloads import Count, Template, TemplateMeta, make_pod
from moorage.kube.wire.meta import Wire
from moorage.model.gangs import GroupApi
from moorage.model.values import InvalidValueError, quote

_LEAST_OVERHEAD_MIB = 384
_MIB_IN = {"b": 2**-20, "k": 2**-10, "": 1, "m": 1, "g": 2**10, "t": 2**20}
_SIZING = re.compile(
    r"spark\.(driver|executor)\.(cores|instances|memory.*|resource\..*)|spark\.dynamicAllocation\.(enabled|(min|initial)Executors)"
    r"|spark\.kubernetes\..*(request\.cores|node\.selector.*|podTemplateFile|scheduler\.name|memoryOverheadFactor)"
)
"""The properties that change the pods, and have a field of their own."""


class _Gpu(Wire):
    name: str
    quantity: int


class _Role(Wire):
    instances: Count | None = None
    cores: int = 1
    core_request: str | float = ""
    core_limit: str | float = ""
    memory: str = "1g"
    memory_overhead: str = ""
    gpu: _Gpu | None = None
    template: Template = field(default_factory=lambda: Template({}))
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    node_selector: dict[str, str] = {}
    affinity: Json | None = None
    tolerations: list[Json] = []
    scheduler_name: str = ""
    priority_class_name: str = ""
    host_network: bool = False
    sidecars: list[Json] = []
    init_containers: list[Json] = []


class _DynamicAllocation(Wire):
    enabled: bool = False
    initial_executors: Count = 0
    min_executors: Count = 0


class _BatchOptions(Wire):
    queue: str = ""
    priority_class_name: str = ""
    resources: Json | None = None


class _Spec(Wire):
    type: str
    driver: _Role = field(default_factory=_Role)
    executor: _Role = field(default_factory=_Role)
    mode: str = "cluster"
    memory_overhead_factor: str = ""
    spark_conf: dict[str, str] = {}
    node_selector: dict[str, str] = {}
    dynamic_allocation: _DynamicAllocation = field(default_factory=_DynamicAllocation)
    batch_scheduler: str = ""
    batch_scheduler_options: _BatchOptions = field(default_factory=_BatchOptions)
    suspend: bool = False


class _Application(Wire):
    spec: _Spec


def spark_application(job: Manifest, _: Setup) -> Iterator[Json]:
    spec = msgspec.convert(job.body, _Application).spec
    if hidden := next(filter(_SIZING.fullmatch, spec.spark_conf), ""):
        raise InvalidValueError(
            f"spec.sparkConf has {quote(hidden)}, which is planned only from the application's own field"
        )
    if spec.suspend:
        return
    drivers = {"driver": (_template(spec, spec.driver, "driver"), 1)} if spec.mode == "cluster" else {}
    roles = drivers | {"executor": (_template(spec, spec.executor, "executor"), _executors(spec))}
    options, gang = spec.batch_scheduler_options, None
    if spec.batch_scheduler == VOLCANO:
        resources = options.resources or total_requests(roles.values())
        gang = Gang(GroupApi.VOLCANO, f"spark-{job.name}-pg", 1, resources, options.queue, options.priority_class_name)
    elif spec.batch_scheduler == "kube-scheduler":
        gang = Gang(GroupApi.PLUGINS, f"{job.name}-pg", 1)
    yield from [gang.pod_group(job)] if gang else ()
    for role, (template, count) in roles.items():
        for number in range(1, count + 1):
            name = f"{job.name}-driver" if role == "driver" else f"{job.name}-exec-{number}"
            pod = make_pod(job, template, name, {"spark-role": role, "sparkoperator.k8s.io/app-name": job.name})
            yield gang.join(pod) if gang else pod


def _executors(spec: _Spec) -> int:
    instances, dynamic = spec.executor.instances, spec.dynamic_allocation
    if dynamic.enabled:
        return max(instances or 0, dynamic.initial_executors, dynamic.min_executors)
    return 2 if instances is None else instances


def _template(spec: _Spec, role: _Role, name: str) -> Template:
    memory = f"{_memory_mib(spec, role, name)}Mi"
    limits = {"memory": memory} | ({"cpu": role.core_limit} if role.core_limit else {})
    limits |= {role.gpu.name: role.gpu.quantity} if role.gpu else {}
    resources = {"requests": {"cpu": role.core_request or role.cores, "memory": memory}, "limits": limits}
    own, pod = f"spark-kubernetes-{name}", role.template.spec
    containers = msgspec.convert(pod.get("containers") or [{"name": own}], list[dict[str, Any]])
    main = next((each for each in containers if each.get("name") == own), containers[0])
    containers = [merged(each, {"resources": resources}) if each is main else each for each in containers]
    fields = {
        "containers": containers + role.sidecars,
        "initContainers": role.init_containers,
        "nodeSelector": spec.node_selector | role.node_selector,
        "affinity": role.affinity,
        "tolerations": msgspec.convert(pod.get("tolerations", []), list[Any]) + role.tolerations,
        "schedulerName": spec.batch_scheduler or role.scheduler_name,
        "priorityClassName": role.priority_class_name,
        "hostNetwork": role.host_network,
    }
    meta = role.template.metadata
    metadata = TemplateMeta("", meta.labels | role.labels, meta.annotations | role.annotations)
    return Template(merged(pod, {key: value for key, value in fields.items() if value}), metadata)


def _memory_mib(spec: _Spec, role: _Role, name: str) -> int:
    """The heap and its overhead, and for an executor what it has beside its heap."""
    heap, conf = _mib(f"spec.{name}.memory", role.memory), spec.spark_conf
    if not re.fullmatch(r"[0-9]{0,3}\.?[0-9]{0,9}", factor := spec.memory_overhead_factor) or factor == ".":
        raise InvalidValueError(f"spec.memoryOverheadFactor is {quote(factor)}, which is not a number")
    usual = max(int(heap * float(factor or (0.1 if spec.type in ("Java", "Scala") else 0.4))), _LEAST_OVERHEAD_MIB)
    total = heap + (_mib(f"spec.{name}.memoryOverhead", role.memory_overhead) if role.memory_overhead else usual)
    extras = {
        "spark.executor.pyspark.memory": spec.type == "Python",
        "spark.memory.offHeap.size": conf.get("spark.memory.offHeap.enabled") == "true",
    }
    return total + sum(
        _mib(key, conf[key]) for key, is_on in extras.items() if name == "executor" and is_on and key in conf
    )


def _mib(where: str, text: str) -> int:
    if not (size := re.fullmatch(r"([0-9]{1,15})(?:([kmgt])b?|(b))?", text.strip().lower())):
        raise InvalidValueError(f"{where} is {quote(text)}, which is not a size such as 512m or 4g")
    return int(int(size[1]) * _MIB_IN[size[2] or size[3] or ""])
