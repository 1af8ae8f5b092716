"""Gives the pod of a placement problem volumes, and its nodes what decides whether it can have them.

They keep clear of one place where kube-scheduler 1.34.3 is no oracle: against a node's attach limit it counts the pod's
own volume twice, if that has a VolumeAttachment there and no pod there uses it. Moorage counts it once.
"""

from tests.support.rule_problems import ZONE
from tests.support.storage import (
    DRIVER,
    HOSTNAME,
    MANY,
    NO_PROVISIONER,
    ONCE,
    ONE_POD,
    SELECTED_NODE,
    among,
    claim_spec,
    ephemeral,
    mount,
    reachable,
    storage,
    storage_class,
    volume,
    volume_claim,
)

TRACKED = "tracked.example.com"
"""A driver that publishes its capacity."""
DRIVERS = [
    storage("CSIDriver", DRIVER, spec={"storageCapacity": False}),
    storage("CSIDriver", TRACKED, spec={"storageCapacity": True}),
]
_OLD_ZONE = "failure-domain.beta.kubernetes.io/zone"


def bound_affinity(p):
    for _ in range(p.one_of(1, 2, 2)):
        p.spec["volumes"].append(mount(_bound(p, nodeAffinity=_somewhere(p))))


def bound_zone(p):
    labels = {p.one_of(ZONE, ZONE, _OLD_ZONE): p.one_of("a", "b", "c", "a__c")}
    labels |= p.sometimes(0.15, **{"topology.kubernetes.io/region": "north"})
    for each in p.nodes:
        each["metadata"]["labels"] |= p.sometimes(0.3, **{"topology.kubernetes.io/region": "north"})
    p.spec["volumes"].append(mount(_bound(p, labels=labels)))


def static(p):
    """If the class has a provisioner too, a claim that finds no volume falls back on it."""
    of = _class(p, p.one_of(NO_PROVISIONER, NO_PROVISIONER, NO_PROVISIONER, DRIVER), **_allowed(p))
    # No two are of one size, since kube-scheduler chooses between equals by chance.
    for gib in p.some_of([5, 9, 10, 20, 30], 5):
        spec = p.sometimes(0.85, nodeAffinity=_somewhere(p)) | p.sometimes(0.1, volumeMode="Block")
        spec |= p.sometimes(0.1, claimRef={"namespace": "default", "name": "someone-else"})
        modes, labels = p.one_of([ONCE], [ONCE, MANY], [ONCE, MANY], [MANY]), {"speed": p.one_of("fast", "slow")}
        name = _volume(p, f"{of}-other" if p.maybe(0.1) else of, gib, modes, labels=labels, **spec)
        p.fates[name] = "Available" if p.maybe(0.93) else p.one_of("Pending", "Released", "Failed")
    for _ in range(p.one_of(1, 1, 2)):
        spec = p.sometimes(0.2, selector={"matchLabels": {"speed": "fast"}}) | p.sometimes(0.07, volumeMode="Block")
        _want(p, claim_spec(of, p.one_of(1, 5, 10, 11), p.one_of([ONCE], [ONCE], [MANY]), **spec))


def dynamic(p):
    of = _class(p, p.one_of(DRIVER, "unregistered.example.com"), **_allowed(p, 0.8))
    for _ in range(p.one_of(1, 1, 2)):
        _want(p, claim_spec(of), p.sometimes(0.3, **{SELECTED_NODE: p.any_node()}))


def capacity(p):
    of = _class(p, TRACKED)
    for _ in range(p.one_of(0, 1, 2, 3)):
        where = p.one_of({}, {"matchLabels": {HOSTNAME: p.any_node()}}, {"matchLabels": {p.key("zone"): "a"}})
        fields = p.sometimes(0.9, nodeTopology=where, capacity=p.one_of("5Gi", "10Gi", "50Gi"))
        fields |= p.sometimes(0.3, maximumVolumeSize=p.one_of("5Gi", "20Gi"))
        p.storage.append(storage("CSIStorageCapacity", _fresh(p), storageClassName=of, **fields))
    for _ in range(p.one_of(1, 1, 2)):
        _want(p, claim_spec(of, p.one_of(5, 10, 11)), p.sometimes(0.15, **{SELECTED_NODE: p.any_node()}))


def attach_limits(p):
    of, used, left_behind = _class(p, DRIVER), {}, set()
    for name in p.node_names:
        limit = p.sometimes(0.93, allocatable={"count": p.one_of(0, 1, 1, 2, 2, 3)})
        p.storage.append(storage("CSINode", name, spec={"drivers": [{"name": DRIVER, "nodeID": name} | limit]}))
        for _ in range(p.one_of(0, 1, 1, 2)):
            if p.maybe(0.15):
                p.add_resident(name, volumes=[mount(_claim(p, claim_spec(of)))])
                continue
            driver = p.one_of(DRIVER, DRIVER, DRIVER, TRACKED)
            claim = p.one_of(*used) if used and p.maybe(0.2) else _bound(p, driver)
            driver = used.setdefault(claim, driver)
            user, attachment = p.one_of((True, False), (True, True), (False, True))
            resident = p.add_resident(name, volumes=[mount(claim)]) if user else None
            if attachment and (not user or p.fates.get(resident) == "Succeeded"):
                left_behind.add(claim)
            if attachment:
                spec = {"attacher": driver, "nodeName": name, "source": {"persistentVolumeName": claim}}
                p.storage.append(storage("VolumeAttachment", _fresh(p), spec=spec))
    if (shared := [claim for claim in used if claim not in left_behind]) and p.maybe(0.5):
        p.spec["volumes"].append(mount(p.one_of(*shared)))
    if p.maybe(0.6):
        p.spec["volumes"].append(mount(_bound(p)))
    if p.maybe(0.5):
        _want(p, claim_spec(of))


def one_pod(p):
    claim = _bound(p, modes=[p.one_of(ONE_POD, ONE_POD, ONE_POD, ONCE)])
    p.add_resident(volumes=[mount(claim)], namespace=p.one_of("default", "default", "red"))
    p.spec["volumes"].append(mount(claim))


def inline_disks(p):
    kind = p.one_of("gcePersistentDisk", "awsElasticBlockStore", "iscsi", "rbd")

    def disk():
        name, monitors = p.one_of("one", "one", "one", "two"), p.some_of(["127.0.0.1:1", "127.0.0.1:2"], 2)
        sources = {
            "gcePersistentDisk": {"pdName": name},
            "awsElasticBlockStore": {"volumeID": f"vol-{len(name)}{name.encode().hex()}"},
            "iscsi": {"targetPortal": monitors[0], "iqn": f"iqn.2001-04.com.example:{name}", "lun": p.one_of(0, 1)},
            "rbd": {"monitors": monitors, "image": name} | p.sometimes(0.2, pool="other"),
        }
        return {"name": "inline", kind: sources[kind] | {"readOnly": p.maybe(0.5)}}

    for name in p.node_names:
        p.add_resident(name, volumes=[disk()])
    p.spec["volumes"].append(disk())


def broken_claims(p):
    match p.one_of("no claim", "no class", "immediate", "classless", "not its own", "bound, so no class is needed"):
        case "no claim":
            p.spec["volumes"].append(mount(f"{p.name}-absent"))
        case "no class":
            _want(p, claim_spec(f"{p.name}-absent"))
        case "immediate":
            _want(p, claim_spec(_class(p, DRIVER, mode="Immediate")))
        case "classless":
            _want(p, claim_spec(""))
        case "not its own":
            spec = claim_spec(_class(p, DRIVER))
            p.spec["volumes"].append(ephemeral("taken", spec))
            p.claims.append(volume_claim(f"{p.name}-taken", spec))
        case _:
            p.spec["volumes"].append(mount(_bound(p)))


def _fresh(p):
    return f"{p.name}-s{len(p.storage) + len(p.claims)}"


def _somewhere(p):
    terms = [among(HOSTNAME, p.any_node()), among(p.key("zone"), p.one_of("a", "b")), among("disk", "ssd")]
    affinity = reachable(*p.dice.sample(terms, p.one_of(1, 1, 2)))
    affinity["required"]["nodeSelectorTerms"][0] |= p.sometimes(0.1, matchFields=[among("metadata.name", p.any_node())])
    return affinity


def _allowed(p, chance=0.5):
    def term():
        options = [{"key": p.key("zone"), "values": p.some_of("abc", 2)}, {"key": "disk", "values": ["ssd"]}]
        return {"matchLabelExpressions": p.some_of(options, 2)}

    first, second = term(), term()
    differ = len(first["matchLabelExpressions"]) != len(second["matchLabelExpressions"])
    return p.sometimes(chance, allowedTopologies=[first, second] if differ else [first])


def _class(p, provisioner, **fields):
    p.storage.append(storage_class(name := _fresh(p), provisioner, **fields))
    return name


def _volume(p, of, gib, modes, driver=DRIVER, **fields):
    name = _fresh(p)
    p.storage.append(volume(name, of, gib, modes, csi={"driver": driver, "volumeHandle": name}, **fields))
    return name


def _claim(p, spec, annotations=None):
    p.claims.append(volume_claim(name := _fresh(p), spec, annotations))
    return name


def _bound(p, driver=DRIVER, modes=(ONCE,), **fields):
    """A claim and a volume of one name, whose class does not exist."""
    name = _volume(p, "retired", 10, modes, driver, claimRef={"namespace": "default", "name": _fresh(p)}, **fields)
    spec = claim_spec("retired", 10, modes, volumeName=name)
    p.claims.append(volume_claim(name, spec, {"pv.kubernetes.io/bind-completed": "yes"}))
    return name


def _want(p, spec, annotations=None):
    if annotations or p.maybe(0.75):
        p.spec["volumes"].append(mount(_claim(p, spec, annotations)))
    else:
        p.spec["volumes"].append(ephemeral(name := f"scratch{len(p.generated)}", spec))
        p.generated.append(f"{p.name}-{name}")


VOLUME_RULES = (
    *(bound_affinity, bound_zone, static, dynamic, capacity),
    *(attach_limits, one_pod, inline_disks, broken_claims),
)
