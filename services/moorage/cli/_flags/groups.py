"""Groups of flags that several commands share, with their defaults. `_hosting` turns them into settings."""

from dataclasses import dataclass

from moorage.cli._flags import options as o
from moorage.model.network import CONFIG_NAME, CONFIG_NAMESPACE


@dataclass(frozen=True)
class ApiFlags:
    kubeconfig: o.Kubeconfig = None
    api_timeout: o.ApiTimeout = "15s"
    log_replicas: o.LogReplicas = 1


@dataclass(frozen=True)
class LeaderFlags(ApiFlags):
    lease_namespace: o.LeaseNamespace = "kube-system"
    lease_duration: o.LeaseDuration = "12s"


@dataclass(frozen=True)
class WatcherFlags:
    watch_timeout: o.WatchTimeout = "30s"
    checkpoint_interval: o.CheckpointInterval = "1m"
    retention: o.RetentionAge = "14d"
    retention_size: o.RetentionSize = "4Gi"
    dra: o.Dra = True
    config_namespace: o.ConfigNamespace = CONFIG_NAMESPACE
    slo_config_name: o.SloConfigName = CONFIG_NAME


@dataclass(frozen=True)
class PlannerFlags:
    """The planner's flags. One that is None was not given, and leaves its setting to the configuration file."""

    config: o.Config = None
    scheduler_name: o.SchedulerName = None
    node_strategy: o.Strategy = None
    zone_attributes: o.ZoneAttributes = None
    attach_timeout: o.AttachTimeout = None
    gang_timeout: o.GangTimeout = None
    volcano_queues: o.VolcanoQueues = None
    reissue_after: o.ReissueAfter = None


@dataclass(frozen=True)
class TelemetryFlags:
    metrics: o.Metrics = None
    log_format: o.LogAs = o.LogFormat.TEXT
    log_level: o.LogFrom = o.LogLevel.INFO


@dataclass(frozen=True)
class DashboardFlags:
    dashboard: o.Dashboard = None
    dashboard_token: o.DashboardToken = None
