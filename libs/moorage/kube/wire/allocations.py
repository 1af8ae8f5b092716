"""What Moorage writes to a ResourceClaim, and about one to a pod, in the API's form."""

from collections.abc import Mapping, Sequence

from msgspec import Raw, field

from moorage.kube.wire.meta import Wire
from moorage.model.claims import ClaimSpec, DeviceAllocation, Option, Result
from moorage.model.pods import ExtendedRequest, PodRef

Json = dict[str, object]


class Config(Wire):
    """One entry of `config`: a driver's opaque parameters, and the requests that they apply to."""

    requests: list[str] = []
    opaque: Raw = Raw(b"null")


class _Configs(Wire):
    config: list[Config] = []


class _Spec(_Configs):
    devices: _Configs = field(default_factory=_Configs)


class Configured(Wire):
    """A DeviceClass or a ResourceClaim, decoded only for its driver parameters."""

    spec: _Spec

    @property
    def configs(self) -> list[Config]:
        return self.spec.config + self.spec.devices.config


def consumers(pods: Sequence[PodRef]) -> list[Json]:
    return [{"resource": "pods", "name": pod.name, "uid": pod.uid} for pod in pods]


def extended_spec(spec: ClaimSpec) -> Json:
    options = [option for request in spec.requests for option in request]
    requests = [{"name": o.name, "exactly": {"deviceClassName": o.device_class, "count": o.count}} for o in options]
    return {"devices": {"requests": requests}}


def extended_claim_status(claim: str, mappings: Sequence[tuple[str, ExtendedRequest]]) -> Json | None:
    """A pod's `status.extendedResourceClaimStatus`. Each mapping is a request's name and a container that uses it."""
    listed = [{"containerName": e.container, "resourceName": e.resource, "requestName": name} for name, e in mappings]
    return {"resourceClaimName": claim, "requestMappings": listed} if claim else None


def allocation_status(
    allocation: DeviceAllocation, spec: ClaimSpec, of_classes: Mapping[str, list[Config]], own: list[Config], now: str
) -> Json:
    options = {option.name: option for request in spec.requests for option in request}
    chosen = [options[name] for name in dict.fromkeys(result.request for result in allocation.results)]
    configs = [
        {"source": "FromClass", "requests": [o.name for o in chosen if o.device_class == name], "opaque": each.opaque}
        for name in dict.fromkeys(option.device_class for option in chosen)
        for each in of_classes.get(name, ())
    ]
    in_use = {name for option in chosen for name in (option.name, option.request)}
    configs += [
        {"source": "FromClaim", "requests": each.requests, "opaque": each.opaque}
        for each in own
        if not each.requests or in_use.intersection(each.requests)
    ]
    results = [_result(result, options[result.request]) for result in allocation.results]
    terms = [{"matchExpressions": term.labels, "matchFields": term.fields} for term in allocation.node_terms]
    attaches = any(result.binding_conditions for result in allocation.results)
    return {
        "devices": {"results": results, "config": configs},
        "nodeSelector": {"nodeSelectorTerms": terms} if terms else None,
        "allocationTimestamp": now if attaches else None,
    }


def _result(result: Result, option: Option) -> Json:
    fields = {
        "request": result.request,
        "driver": result.driver,
        "pool": result.pool,
        "device": result.device,
        "adminAccess": result.admin,
        "tolerations": [
            {"key": t.key, "operator": t.operator, "value": t.value, "effect": t.effect, "tolerationSeconds": t.seconds}
            for t in option.tolerations
        ],
        "shareID": result.share,
        "consumedCapacity": result.consumed,
        "bindingConditions": result.binding_conditions,
        "bindingFailureConditions": result.failure_conditions,
    }
    return {name: value for name, value in fields.items() if value}
