# docs/install.md explains these. values.schema.json checks them.

image:
  repository: moorage
  tag: ""  # the chart's appVersion
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The planners' configuration file; see docs/configuration.md. Each of pools.names gets a Deployment.
config: {}

# In place of all else, one pod that only reads, and follows config.schedulerNames or else default-scheduler. Give it
# a release of its own: turning it on in a release that schedules would remove that scheduler. See docs/migration.md.
shadow:
  enabled: false
  env: {}
  resources: {requests: {cpu: 200m, memory: 1Gi}}

# The scheduler of Moorage's own pods. It cannot be one of config.schedulerNames.
ownScheduler: default-scheduler

# For all pods but the enforcers. A node that runs one of these holds its credentials; see docs/security.md.
nodeSelector: {}
tolerations: []
priorityClassName: system-cluster-critical

# A quota that covers the system-*-critical classes. Without one, GKE admits no such pod outside kube-system.
resourceQuota: true

leaseNamespace: kube-system
sloConfig: {namespace: koordinator-system, name: slo-controller-config}

# Variables for every service and the enforcers: any flag as MOORAGE_*, and OTEL_*. Each also has an env of its own.
env:
  MOORAGE_LOG_FORMAT: json

watcher:
  replicas: 2
  env: {}
  resources: {requests: {cpu: 100m, memory: 256Mi}}
planner:
  replicas: 2  # for each pool
  env: {}
  resources: {requests: {cpu: 500m, memory: 512Mi}}
allocator:
  replicas: 2
  env: {}
  resources: {requests: {cpu: 100m, memory: 256Mi}}
binder:
  replicas: 2
  env: {}
  resources: {requests: {cpu: 100m, memory: 128Mi}}
registrar:
  replicas: 2
  env: {}
  resources: {requests: {cpu: 100m, memory: 256Mi}}
auditor:
  replicas: 1
  env: {}
  resources: {requests: {cpu: 100m, memory: 512Mi}}
  existingSecret: ""  # with the key `token`, which the dashboard's users must know

enforcer:
  enabled: true
  env: {}
  resources: {requests: {cpu: 50m, memory: 96Mi}}
  nodeSelector: {}
  tolerations: [{operator: Exists}]
  priorityClassName: system-node-critical
  runtimeClassName: ""  # one that adds NVML; docs/install.md says how
  seLinuxOptions: {}  # {type: spc_t} where SELinux is enforcing, or it cannot reach NRI's socket
  metricsPort: 9465  # on the node's own address
  maxUnavailable: 10%
  cleanUp: true  # `helm uninstall` first removes every pin and rule; turn it off for `helm template`
  kubeletDirectory: /var/lib/kubelet
  terway: false  # mount the folder that terway-qos reads
  extraHostPaths: []  # to read, such as the folder of kubelet's --config if that is outside kubeletDirectory

nats:
  # Your own servers, such as tls://a:4222,tls://b:4222. Without it the chart runs some.
  url: ""
  publicCA: false  # trust the image's authorities, and need no ca.crt in the logins' Secrets
  logReplicas: 0  # copies of each stream; 0 is up to three of the chart's servers, or one on your own
  # An existing Secret has the keys `password` and `ca.crt`. The user is the role's name unless it is given.
  logins:
    watcher: {}  # {existingSecret: NAME, user: NAME}
    planner: {}
    allocator: {}
    binder: {}
    registrar: {}
    auditor: {}
    enforcer: {}

  replicas: 3
  image: docker.io/library/nats:2.15-alpine
  existingTlsSecret: ""  # with tls.crt, tls.key and ca.crt
  storage: {size: 10Gi, className: ""}
  resources: {requests: {cpu: 200m, memory: 512Mi}}

# A job that creates the Secrets which are not named above, and the CRDs that the cluster lacks. It replaces neither.
setup:
  crds: true

admission:
  mode: Warn  # Deny, or Disabled
  systemNamespaces: [kube-system, koordinator-system]  # where pods may have the class SYSTEM, as in Moorage's own

networkPolicy:
  enabled: true
  nodeCIDRs: []  # where the enforcers connect from; without it, NATS takes logins from anywhere
  metricsFrom: [{namespaceSelector: {}}]
  dashboardFrom: []  # `kubectl port-forward` needs none

monitoring:  # these need the Prometheus operator's CRDs
  podMonitor: false
  prometheusRule: false
  grafanaDashboard: false  # a ConfigMap for Grafana's sidecar, which needs no CRD
  labels: {}
