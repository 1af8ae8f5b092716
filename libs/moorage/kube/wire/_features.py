"""The features that a node must list in `status.declaredFeatures` to run a pod, as kube-scheduler infers them."""

from collections.abc import Iterator

from moorage.kube.wire.podspec import PodSpec


def required_features(spec: PodSpec) -> Iterator[str]:
    containers = spec.init_containers + spec.containers
    if any(rule.action == "RestartAllContainers" for each in containers for rule in each.restart_policy_rules):
        yield "RestartAllContainersOnContainerExits"
    if spec.host_network and spec.host_users is False:
        yield "UserNamespacesHostNetworkSupport"
    if any(mount.bind_mount_options for each in containers + spec.ephemeral_containers for mount in each.volume_mounts):
        yield "VolumeBindMountOptions"
