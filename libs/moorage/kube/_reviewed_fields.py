"""The fields of Kubernetes' objects whose bearing on scheduling was reviewed, up to Kubernetes 1.37.

A field that is `read` is obeyed, or keeps its pod Pending. One that is `irrelevant` cannot change where a pod may run
or what it holds. A field with a table of its own is reviewed key by key, and any other as a whole. When a release of
Kubernetes adds a field, read what kube-scheduler does with it, do the same or refuse it, and only then list it here.
"""

from typing import TypeAlias

from moorage.events import facts
from moorage.model.gangs import GroupApi

Fields: TypeAlias = dict[str, "Fields | list[Fields] | None"]
"""An object's reviewed fields, by name.

A value describes an object, or in brackets a list of objects. `ANY_KEY` makes the object a map.
"""

ANY_KEY = "*"


def _fields(read: str = "", irrelevant: str = "", **nested: Fields | list[Fields]) -> Fields:
    return {**dict.fromkeys(f"{read} {irrelevant}".split()), **nested}


def _object(**nested: Fields) -> Fields:
    return _fields("metadata", "apiVersion kind", **nested)


_REQUIREMENT = _fields("key operator values")
_LABEL_SELECTOR = _fields("matchLabels", matchExpressions=[_REQUIREMENT])
_NODE_TERM = _fields(matchExpressions=[_REQUIREMENT], matchFields=[_REQUIREMENT])
_NODE_SELECTOR = _fields(nodeSelectorTerms=[_NODE_TERM])
_TAINT = _fields("key value effect", "timeAdded")
_TOLERATION = _fields("key operator value effect tolerationSeconds")

# Pods

_RESOURCES = _fields("requests limits", claims=[_fields(irrelevant="name request")])
_CONTAINER = _fields(
    "name image restartPolicy",
    """command args workingDir env envFrom resizePolicy volumeDevices livenessProbe readinessProbe startupProbe
    lifecycle terminationMessagePath terminationMessagePolicy imagePullPolicy securityContext stdin stdinOnce tty""",
    resources=_RESOURCES,
    ports=[_fields("hostPort hostIP protocol", "name containerPort")],
    restartPolicyRules=[_fields("action", "exitCodes")],
    volumeMounts=[
        _fields("bindMountOptions", "name readOnly recursiveReadOnly mountPath subPath subPathExpr mountPropagation")
    ],
)
_VOLUME = _fields(
    """name persistentVolumeClaim ephemeral gcePersistentDisk awsElasticBlockStore azureDisk cinder iscsi rbd
    portworxVolume vsphereVolume""",
    """hostPath emptyDir gitRepo secret nfs glusterfs flexVolume cephfs flocker downwardAPI fc azureFile configMap
    quobyte photonPersistentDisk projected scaleIO storageos image csi""",
)
_POD_TERM = _fields(
    "topologyKey namespaces",
    "matchLabelKeys mismatchLabelKeys",  # the API server merges these into labelSelector
    labelSelector=_LABEL_SELECTOR,
    namespaceSelector=_LABEL_SELECTOR,
)
_POD_AFFINITY = _fields(
    requiredDuringSchedulingIgnoredDuringExecution=[_POD_TERM],
    preferredDuringSchedulingIgnoredDuringExecution=[_fields("weight", podAffinityTerm=_POD_TERM)],
)
_NODE_AFFINITY = _fields(
    requiredDuringSchedulingIgnoredDuringExecution=_NODE_SELECTOR,
    preferredDuringSchedulingIgnoredDuringExecution=[_fields("weight", preference=_NODE_TERM)],
)
_SPREAD = _fields(
    "maxSkew topologyKey whenUnsatisfiable minDomains nodeAffinityPolicy nodeTaintsPolicy matchLabelKeys",
    labelSelector=_LABEL_SELECTOR,
)
_POD_SPEC = _fields(
    """schedulerName nodeName nodeSelector priority priorityClassName preemptionPolicy overhead hostNetwork hostUsers
    workloadRef ephemeralContainers""",
    # Admission turns runtimeClassName into a node selector, tolerations and overhead. Only kubelet checks os.
    # Preemption deletes a pod, as kube-scheduler's does, so it asks no eviction responder.
    """restartPolicy terminationGracePeriodSeconds activeDeadlineSeconds dnsPolicy dnsConfig
    serviceAccountName serviceAccount automountServiceAccountToken hostPID hostIPC shareProcessNamespace
    securityContext imagePullSecrets hostname hostnameOverride subdomain setHostnameAsFQDN hostAliases readinessGates
    runtimeClassName enableServiceLinks os evictionResponders""",
    containers=[_CONTAINER],
    initContainers=[_CONTAINER],
    volumes=[_VOLUME],
    resources=_RESOURCES,
    affinity=_fields(nodeAffinity=_NODE_AFFINITY, podAffinity=_POD_AFFINITY, podAntiAffinity=_POD_AFFINITY),
    tolerations=[_TOLERATION],
    topologySpreadConstraints=[_SPREAD],
    schedulingGates=[_fields("name")],
    schedulingGroup=_fields("podGroupName"),
    resourceClaims=[_fields("name resourceClaimName resourceClaimTemplateName")],
)
_CONTAINER_STATUS = _fields(
    "name allocatedResources",
    """state lastState ready restartCount image imageID containerID started volumeMounts user allocatedResourcesStatus
    stopSignal""",
    resources=_RESOURCES,
)
_POD_STATUS = _fields(
    """phase conditions nominatedNodeName podIPs qosClass resourceClaimStatuses extendedResourceClaimStatus
    allocatedResources nodeAllocatableResourceClaimStatuses""",
    "observedGeneration message reason hostIP hostIPs podIP startTime ephemeralContainerStatuses resize volumeHealth",
    containerStatuses=[_CONTAINER_STATUS],
    initContainerStatuses=[_CONTAINER_STATUS],
    resources=_RESOURCES,
)

# Nodes and gangs

_NODE_SPEC = _fields(
    "unschedulable",
    "podCIDR podCIDRs providerID configSource externalID",
    taints=[_TAINT],
    podPreemptionPolicy=_fields(irrelevant="disableResizePreemption"),  # Moorage never preempts for a resize
)
_NODE_STATUS = _fields(
    "allocatable images declaredFeatures conditions",
    """capacity phase addresses daemonEndpoints nodeInfo volumesInUse volumesAttached config
    runtimeHandlers features""",
)
_GROUP_SPEC = _fields(
    "parentCompositePodGroupName resourceClaims disruptionMode priority preemptionPolicy",
    "workloadRef podGroupTemplateRef priorityClassName",
    schedulingPolicy=_fields(basic=_fields(), gang=_fields("minCount")),
    schedulingConstraints=_fields("topology"),
)

# Claims and devices

_SELECTOR = _fields(cel=_fields("expression"))
_REQUEST = _fields(
    "deviceClassName allocationMode count derivedAttributes",
    selectors=[_SELECTOR],
    tolerations=[_TOLERATION],
    capacity=_fields("requests"),
)
_CLAIM_SPEC = _fields(
    devices=_fields(
        "config",
        requests=[
            _fields("name", exactly=_REQUEST | _fields("adminAccess"), firstAvailable=[_REQUEST | _fields("name")])
        ],
        constraints=[_fields("requests matchAttribute distinctAttribute")],
    )
)
_RESULT = _fields(
    "request driver pool device adminAccess shareID consumedCapacity bindingConditions bindingFailureConditions",
    "tolerations skipNodeOperations",
)
_CLAIM_STATUS = _fields(
    "reservedFor",
    allocation=_fields(
        irrelevant="allocationTimestamp",
        nodeSelector=_NODE_SELECTOR,
        devices=_fields(irrelevant="config", results=[_RESULT]),
    ),
    devices=[_fields("driver pool device shareID conditions", "data networkData")],
)
_COUNTERS = _fields(counters={ANY_KEY: _fields("value")})
_DEVICE = _fields(
    """name nodeName allNodes bindsToNode bindingConditions bindingFailureConditions allowMultipleAllocations
    nodeAllocatableResources nodeAllocatableResourceMappings""",
    nodeSelector=_NODE_SELECTOR,
    attributes={ANY_KEY: _fields("int bool string version ints bools strings versions")},
    capacity={
        ANY_KEY: _fields("value", requestPolicy=_fields("default validValues", validRange=_fields("min max step")))
    },
    consumesCounters=[_COUNTERS | _fields("counterSet compatibilityGroups")],
    taints=[_TAINT],
)
_SLICE_SPEC = _fields(
    "driver nodeName allNodes perDeviceNodeSelection skipNodeOperations",
    "partitionTypeAttribute",
    pool=_fields("name generation resourceSliceCount"),
    nodeSelector=_NODE_SELECTOR,
    devices=[_DEVICE],
    sharedCounters=[_COUNTERS | _fields("name")],
)
_TAINT_RULE_SPEC = _fields(
    taint=_TAINT, deviceSelector=_fields("driver pool device deviceClassName", selectors=[_SELECTOR])
)

REVIEWED: dict[str, Fields] = {
    facts.PODS: _object(spec=_POD_SPEC, status=_POD_STATUS),
    facts.NODES: _object(spec=_NODE_SPEC, status=_NODE_STATUS),
    facts.GROUPS[GroupApi.KUBERNETES]: _object(spec=_GROUP_SPEC) | _fields("status"),
    facts.CLAIMS: _object(spec=_CLAIM_SPEC, status=_CLAIM_STATUS),
    facts.SLICES: _object(spec=_SLICE_SPEC),
    facts.CLASSES: _object(spec=_fields("config extendedResourceName", selectors=[_SELECTOR])),
    facts.TAINT_RULES: _object(spec=_TAINT_RULE_SPEC) | _fields(irrelevant="status"),
}
"""The reviewed fields of each collection."""
