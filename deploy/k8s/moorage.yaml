# Written by `make manifests`, from deploy/k8s/chart.
apiVersion: v1
kind: Namespace
metadata:
  name: moorage
  labels:
    pod-security.kubernetes.io/enforce: privileged  # for the enforcer
---
# Source: moorage/templates/network-policies.yaml
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: moorage-services
  namespace: "moorage"
  labels:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/instance: "moorage"
    app.kubernetes.io/component: services
spec:
  podSelector:
    matchLabels: {"app.kubernetes.io/instance":"moorage","app.kubernetes.io/name":"moorage"}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 9464}]
      from: [{"namespaceSelector":{}}]
---
# Source: moorage/templates/network-policies.yaml
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: moorage-nats
  namespace: "moorage"
  labels:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/instance: "moorage"
    app.kubernetes.io/component: nats
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: moorage
      app.kubernetes.io/instance: "moorage"
      app.kubernetes.io/component: nats
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 6222}]
      from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: moorage
              app.kubernetes.io/instance: "moorage"
              app.kubernetes.io/component: nats
    - ports: [{port: 4222}]

---
# Source: moorage/templates/quota.yaml
apiVersion: v1
kind: ResourceQuota
metadata:
  name: moorage-critical-pods
  namespace: "moorage"
  labels:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/instance: "moorage"
    app.kubernetes.io/component: critical-pods
spec:
  hard: {pods: 1G}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-cluster-critical, system-node-critical]}

---
# Source: moorage/templates/nats.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: moorage-nats
  namespace: "moorage"
  labels:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/instance: "moorage"
    app.kubernetes.io/component: nats
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: moorage
      app.kubernetes.io/instance: "moorage"
      app.kubernetes.io/component: nats

---
# Source: moorage/templates/services.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: moorage-allocator
  namespace: "moorage"
  labels:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/instance: "moorage"
    app.kubernetes.io/component: allocator
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: moorage
      app.kubernetes.io/instance: "moorage"
      app.kubernetes.io/component: allocator
---
# Source: moorage/templates/services.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: moorage-auditor
  namespace: "moorage"
  labels:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/instance: "moorage"
    app.kubernetes.io/component: auditor
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: moorage
      app.kubernetes.io/instance: "moorage"
      app.kubernetes.io/component: auditor
---
# Source: moorage/templates/services.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: moorage-binder
  namespace: "moorage"
  labels:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/instance: "moorage"
    app.kubernetes.io/component: binder
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: moorage
      app.kubernetes.io/instance: "moorage"
      app.kubernetes.io/component: binder
---
# Source: moorage/templates/services.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: moorage-planner
  namespace: "moorage"
  labels:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/instance: "moorage"
    app.kubernetes.io/component: planner
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: moorage
      app.kubernetes.io/instance: "moorage"
      app.kubernetes.io/component: planner
---
# Source: moorage/templates/services.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: moorage-registrar
  namespace: "moorage"
  labels:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/instance: "moorage"
    app.kubernetes.io/component: registrar
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: moorage
      app.kubernetes.io/instance: "moorage"
      app.kubernetes.io/component: registrar
---
# Source: moorage/templates/services.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: moorage-watcher
  namespace: "moorage"
  labels:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/instance: "moorage"
    app.kubernetes.io/component: watcher
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: moorage
      app.kubernetes.io/instance: "moorage"
      app.kubernetes.io/component: watcher
---
# Source: moorage/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: moorage-watcher
  namespace: "moorage"
  labels:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/instance: "moorage"
    app.kubernetes.io/component: watcher
automountServiceAccountToken: true
---
# Source: moorage/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: moorage-planner
  namespace: "moorage"
  labels:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/instance: "moorage"
    app.kubernetes.io/component: planner
automountServiceAccountToken: true
---
# Source: moorage/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: moorage-allocator
  namespace: "moorage"
  labels:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/instance: "moorage"
    app.kubernetes.io/component: allocator
automountServiceAccountToken: true
---
# Source: moorage/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: moorage-binder
  namespace: "moorage"
  labels:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/instance: "moorage"
    app.kubernetes.io/component: binder
automountServiceAccountToken: true
---
# Source: moorage/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: moorage-registrar
  namespace: "moorage"
  labels:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/instance: "moorage"
    app.kubernetes.io/component: registrar
automountServiceAccountToken: true
---
# Source: moorage/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: moorage-auditor
  namespace: "moorage"
  labels:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/instance: "moorage"
    app.kubernetes.io/component: auditor
automountServiceAccountToken: false
---
# Source: moorage/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: moorage-enforcer
  namespace: "moorage"
  labels:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/instance: "moorage"
    app.kubernetes.io/component: enforcer
automountServiceAccountToken: false
---
# Source: moorage/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: moorage-nats
  namespace: "moorage"
  labels:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/instance: "moorage"
    app.kubernetes.io/component: nats
automountServiceAccountToken: false
---
# Source: moorage/templates/nats.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: moorage-nats
  namespace: "moorage"
  labels:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/instance: "moorage"
    app.kubernetes.io/component: nats
data:
  nats.conf: |
    server_name: $POD_NAME
    listen: $CLIENT_ADDRESS
    http: $MONITOR_ADDRESS
    jetstream {store_dir: "/var/lib/nats", max_file_store: 10Gi}
    tls {
      cert_file: "/etc/nats/tls/tls.crt"
      key_file: "/etc/nats/tls/tls.key"
      timeout: 5
    }
    cluster {
      name: "moorage"
      listen: $ROUTE_ADDRESS
      no_advertise: true
      routes: [
        "nats://moorage-nats-0.moorage-nats-peers.moorage.svc:6222"
        "nats://moorage-nats-1.moorage-nats-peers.moorage.svc:6222"
        "nats://moorage-nats-2.moorage-nats-peers.moorage.svc:6222"
      ]
      tls {
        cert_file: "/etc/nats/tls/tls.crt"
        key_file: "/etc/nats/tls/tls.key"
        ca_file: "/etc/nats/tls/ca.crt"
        verify_cert_and_check_known_urls: true
        timeout: 5
      }
    }
    include "accounts.conf"
  accounts.conf: |
    accounts {
      MOORAGE {
        jetstream: enabled
        users: [
          {
            user: "watcher"
            password: $WATCHER_PASSWORD
            permissions {
              subscribe: {allow: ["_INBOX.watcher.>"]}
              publish {
                allow: [
                  "$JS.API.STREAM.INFO.MOORAGE"
                  "$JS.API.STREAM.CREATE.MOORAGE"
                  "$JS.API.STREAM.MSG.GET.MOORAGE"
                  "$JS.API.CONSUMER.CREATE.MOORAGE.>"
                  "$JS.API.CONSUMER.DELETE.MOORAGE.*"
                  "$JS.API.CONSUMER.MSG.NEXT.MOORAGE.*"
                  "moorage.v1.fact.*.*.*.*"
                  "moorage.v1.control.*._._.watcher"
                  "moorage.v1.checkpoint.*._._.watcher"
                  "$JS.API.STREAM.UPDATE.MOORAGE"
                  "$JS.API.STREAM.PURGE.MOORAGE"
                ]
                deny: ["$JS.API.CONSUMER.CREATE.MOORAGE.binders","$JS.API.CONSUMER.CREATE.MOORAGE.binders.>","$JS.API.CONSUMER.DELETE.MOORAGE.binders","$JS.API.CONSUMER.MSG.NEXT.MOORAGE.binders"]
              }
            }
          }
          {
            user: "planner"
            password: $PLANNER_PASSWORD
            permissions {
              subscribe: {allow: ["_INBOX.planner.>"]}
              publish {
                allow: [
                  "$JS.API.STREAM.INFO.MOORAGE"
                  "$JS.API.STREAM.CREATE.MOORAGE"
                  "$JS.API.STREAM.MSG.GET.MOORAGE"
                  "$JS.API.CONSUMER.CREATE.MOORAGE.>"
                  "$JS.API.CONSUMER.DELETE.MOORAGE.*"
                  "$JS.API.CONSUMER.MSG.NEXT.MOORAGE.*"
                  "$JS.API.CONSUMER.CREATE.MOORAGE.binders"
                  "$JS.API.CONSUMER.CREATE.MOORAGE.binders.>"
                  "$JS.API.CONSUMER.DELETE.MOORAGE.binders"
                  "$JS.API.CONSUMER.DURABLE.CREATE.MOORAGE.binders"
                  "$JS.API.CONSUMER.INFO.MOORAGE.binders"
                  "moorage.v1.decision.*.*.*.*"
                  "moorage.v1.control.*._._.planner"
                  "moorage.v1.checkpoint.*._._.planner"
                ]
                deny: ["$JS.API.CONSUMER.MSG.NEXT.MOORAGE.binders"]
              }
            }
          }
          {
            user: "allocator"
            password: $ALLOCATOR_PASSWORD
            permissions {
              subscribe: {allow: ["_INBOX.allocator.>"]}
              publish {
                allow: [
                  "$JS.API.STREAM.INFO.MOORAGE"
                  "$JS.API.STREAM.CREATE.MOORAGE"
                  "$JS.API.STREAM.MSG.GET.MOORAGE"
                  "$JS.API.CONSUMER.CREATE.MOORAGE.>"
                  "$JS.API.CONSUMER.DELETE.MOORAGE.*"
                  "$JS.API.CONSUMER.MSG.NEXT.MOORAGE.*"
                  "moorage.v1.outcome.claim-write-failed.*.*.*"
                  "moorage.v1.control.*._._.allocator"
                ]
                deny: ["$JS.API.CONSUMER.CREATE.MOORAGE.binders","$JS.API.CONSUMER.CREATE.MOORAGE.binders.>","$JS.API.CONSUMER.DELETE.MOORAGE.binders","$JS.API.CONSUMER.MSG.NEXT.MOORAGE.binders"]
              }
            }
          }
          {
            user: "binder"
            password: $BINDER_PASSWORD
            permissions {
              subscribe: {allow: ["_INBOX.binder.>"]}
              publish {
                allow: [
                  "$JS.API.STREAM.INFO.MOORAGE"
                  "$JS.API.STREAM.CREATE.MOORAGE"
                  "$JS.API.CONSUMER.CREATE.MOORAGE.binders"
                  "$JS.API.CONSUMER.CREATE.MOORAGE.binders.>"
                  "$JS.API.CONSUMER.DELETE.MOORAGE.binders"
                  "$JS.API.CONSUMER.DURABLE.CREATE.MOORAGE.binders"
                  "$JS.API.CONSUMER.INFO.MOORAGE.binders"
                  "moorage.v1.outcome.*.*.*.*"
                  "$JS.API.CONSUMER.MSG.NEXT.MOORAGE.binders"
                  "$JS.API.STREAM.MSG.GET.MOORAGE"
                  "$JS.ACK.MOORAGE.binders.>"
                  "$JS.ACK.*.*.MOORAGE.binders.>"
                ]
              }
            }
          }
          {
            user: "registrar"
            password: $REGISTRAR_PASSWORD
            permissions {
              subscribe: {allow: ["_INBOX.registrar.>"]}
              publish {
                allow: [
                  "$JS.API.STREAM.INFO.MOORAGE"
                  "$JS.API.STREAM.CREATE.MOORAGE"
                  "$JS.API.STREAM.MSG.GET.MOORAGE"
                  "$JS.API.CONSUMER.CREATE.MOORAGE.>"
                  "$JS.API.CONSUMER.DELETE.MOORAGE.*"
                  "$JS.API.CONSUMER.MSG.NEXT.MOORAGE.*"
                  "moorage.v1.desired.*"
                  "moorage.v1.control.*._._.registrar"
                  "$JS.API.DIRECT.GET.MOORAGE_NODES.moorage.v1.desired.*"
                  "$JS.API.STREAM.INFO.MOORAGE_NODES"
                  "$JS.API.STREAM.CREATE.MOORAGE_NODES"
                  "$JS.API.STREAM.UPDATE.MOORAGE_NODES"
                  "$JS.API.STREAM.PURGE.MOORAGE_NODES"
                ]
                deny: ["$JS.API.CONSUMER.CREATE.MOORAGE.binders","$JS.API.CONSUMER.CREATE.MOORAGE.binders.>","$JS.API.CONSUMER.DELETE.MOORAGE.binders","$JS.API.CONSUMER.MSG.NEXT.MOORAGE.binders"]
              }
            }
          }
        ]
        imports: [
          {service: {account: MOORAGE_NODES, subject: "moorage.v1.desired.*"}}
        ]
        exports: [
          {service: "$JS.API.STREAM.INFO.MOORAGE", accounts: [MOORAGE_NODES, MOORAGE_READERS]}
          {service: "moorage.v1.report.*.*._._", accounts: [MOORAGE_NODES]}
          {service: "$JS.API.DIRECT.GET.MOORAGE_NODES.moorage.v1.desired.*", accounts: [MOORAGE_NODES]}
          {service: "$JS.API.STREAM.MSG.GET.MOORAGE", accounts: [MOORAGE_READERS]}
          {service: "$JS.API.CONSUMER.CREATE.MOORAGE.>", accounts: [MOORAGE_READERS]}
          {service: "$JS.API.CONSUMER.DELETE.MOORAGE.*", accounts: [MOORAGE_READERS]}
          {service: "$JS.API.CONSUMER.MSG.NEXT.MOORAGE.*", accounts: [MOORAGE_READERS], response_type: stream}
        ]
      }
      MOORAGE_NODES {
        users: [
          {
            user: "enforcer"
            password: $ENFORCER_PASSWORD
            permissions {
              subscribe: {allow: ["_INBOX.enforcer.>","moorage.v1.desired.*"]}
              publish {
                allow: [
                  "moorage.v1.report.*.*._._"
                  "JS.STREAM.INFO.MOORAGE"
                  "JS.DIRECT.GET.MOORAGE_NODES.moorage.v1.desired.*"
                ]
              }
            }
          }
        ]
        mappings: {"$JS.API.>": "JS.>"}
        exports: [
          {service: "moorage.v1.desired.*", accounts: [MOORAGE], response_threshold: "1s"}
        ]
        imports: [
          {service: {account: MOORAGE, subject: "moorage.v1.report.*.*._._"}}
          {service: {account: MOORAGE, subject: "$JS.API.STREAM.INFO.MOORAGE"}, to: "JS.STREAM.INFO.MOORAGE"}
          {service: {account: MOORAGE, subject: "$JS.API.DIRECT.GET.MOORAGE_NODES.moorage.v1.desired.*"}, to: "JS.DIRECT.GET.MOORAGE_NODES.moorage.v1.desired.*"}
        ]
      }
      MOORAGE_READERS {
        users: [
          {
            user: "auditor"
            password: $AUDITOR_PASSWORD
            permissions {
              subscribe: {allow: ["_INBOX.auditor.>"]}
              publish {
                allow: [
                  "JS.STREAM.INFO.MOORAGE"
                  "JS.STREAM.MSG.GET.MOORAGE"
                  "JS.CONSUMER.CREATE.MOORAGE.>"
                  "JS.CONSUMER.DELETE.MOORAGE.*"
                  "JS.CONSUMER.MSG.NEXT.MOORAGE.*"
                ]
                deny: ["JS.CONSUMER.CREATE.MOORAGE.binders","JS.CONSUMER.CREATE.MOORAGE.binders.>","JS.CONSUMER.DELETE.MOORAGE.binders","JS.CONSUMER.MSG.NEXT.MOORAGE.binders"]
              }
            }
          }
        ]
        mappings: {"$JS.API.>": "JS.>"}
        imports: [
          {service: {account: MOORAGE, subject: "$JS.API.STREAM.INFO.MOORAGE"}, to: "JS.STREAM.INFO.MOORAGE"}
          {service: {account: MOORAGE, subject: "$JS.API.STREAM.MSG.GET.MOORAGE"}, to: "JS.STREAM.MSG.GET.MOORAGE"}
          {service: {account: MOORAGE, subject: "$JS.API.CONSUMER.CREATE.MOORAGE.>"}, to: "JS.CONSUMER.CREATE.MOORAGE.>"}
          {service: {account: MOORAGE, subject: "$JS.API.CONSUMER.DELETE.MOORAGE.*"}, to: "JS.CONSUMER.DELETE.MOORAGE.*"}
          {service: {account: MOORAGE, subject: "$JS.API.CONSUMER.MSG.NEXT.MOORAGE.*"}, to: "JS.CONSUMER.MSG.NEXT.MOORAGE.*"}
        ]
      }
    }
---
# Source: moorage/templates/services.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: moorage-planner
  namespace: "moorage"
  labels:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/instance: "moorage"
    app.kubernetes.io/component: planner
data:
  moorage.yaml: |
    {}
---
# Source: moorage/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: moorage-allocator
  labels:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/instance: "moorage"
    app.kubernetes.io/component: allocator
rules:
  - {"apiGroups":["resource.k8s.io"],"resources":["deviceclasses"],"verbs":["get"]}
  - {"apiGroups":["resource.k8s.io"],"resources":["resourceclaims"],"verbs":["get","create","patch","update"]}
  - {"apiGroups":["resource.k8s.io"],"resources":["resourceclaims/status","resourceclaims/binding"],"verbs":["patch","update"]}
---
# Source: moorage/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: moorage-binder
  labels:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/instance: "moorage"
    app.kubernetes.io/component: binder
rules:
  - {"apiGroups":[""],"resources":["pods"],"verbs":["get","delete"]}
  - {"apiGroups":[""],"resources":["pods/binding","events"],"verbs":["create"]}
  - {"apiGroups":[""],"resources":["pods/status","persistentvolumeclaims","persistentvolumes"],"verbs":["patch"]}
  - {"apiGroups":["scheduling.volcano.sh","scheduling.x-k8s.io","scheduling.sigs.k8s.io","scheduling.k8s.io"],"resources":["podgroups","podgroups/status"],"verbs":["patch"]}
  - {"apiGroups":["scheduling.volcano.sh"],"resources":["queues","queues/status"],"verbs":["patch"]}
  - {"apiGroups":["scheduling.x-k8s.io","scheduling.sigs.k8s.io"],"resources":["elasticquotas","elasticquotas/status"],"verbs":["patch"]}
  - {"apiGroups":["scheduling.koordinator.sh"],"resources":["reservations/status"],"verbs":["patch"]}
---
# Source: moorage/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: moorage-planner
  labels:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/instance: "moorage"
    app.kubernetes.io/component: planner
rules:
  - {"apiGroups":["coordination.k8s.io"],"resourceNames":["kube-scheduler","koord-scheduler","volcano"],"resources":["leases"],"verbs":["get"]}
---
# Source: moorage/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: moorage-registrar
  labels:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/instance: "moorage"
    app.kubernetes.io/component: registrar
rules:
  - {"apiGroups":["slo.koordinator.sh"],"resources":["nodeslos"],"verbs":["create","patch","delete"]}
  - {"apiGroups":["topology.node.k8s.io"],"resources":["noderesourcetopologies"],"verbs":["create","patch","delete"]}
  - {"apiGroups":[""],"resources":["events"],"verbs":["create"]}
---
# Source: moorage/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: moorage-watcher
  labels:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/instance: "moorage"
    app.kubernetes.io/component: watcher
rules:
  - {"apiGroups":[""],"resources":["pods","nodes","namespaces","persistentvolumeclaims","persistentvolumes"],"verbs":["list","watch"]}
  - {"apiGroups":["storage.k8s.io"],"resources":["storageclasses","csinodes","csidrivers","csistoragecapacities","volumeattachments"],"verbs":["list","watch"]}
  - {"apiGroups":["scheduling.k8s.io"],"resources":["priorityclasses"],"verbs":["list","watch"]}
  - {"apiGroups":["policy"],"resources":["poddisruptionbudgets"],"verbs":["list","watch"]}
  - {"apiGroups":["resource.k8s.io"],"resources":["deviceclasses","resourceslices","resourceclaims","devicetaintrules"],"verbs":["list","watch"]}
  - {"apiGroups":["scheduling.volcano.sh","scheduling.x-k8s.io","scheduling.sigs.k8s.io","scheduling.k8s.io"],"resources":["podgroups"],"verbs":["list","watch"]}
  - {"apiGroups":["scheduling.volcano.sh"],"resources":["queues"],"verbs":["list","watch"]}
  - {"apiGroups":["scheduling.x-k8s.io","scheduling.sigs.k8s.io"],"resources":["elasticquotas"],"verbs":["list","watch"]}
  - {"apiGroups":["slo.koordinator.sh"],"resources":["nodeslos"],"verbs":["list","watch"]}
  - {"apiGroups":["topology.node.k8s.io"],"resources":["noderesourcetopologies"],"verbs":["list","watch"]}
  - {"apiGroups":["topology.volcano.sh"],"resources":["hypernodes"],"verbs":["list","watch"]}
  - {"apiGroups":["scheduling.koordinator.sh"],"resources":["clusternetworktopologies","reservations"],"verbs":["list","watch"]}
  - {"apiGroups":["kueue.x-k8s.io"],"resources":["topologies"],"verbs":["list","watch"]}
  - {"apiGroups":["batch.volcano.sh"],"resources":["jobs"],"verbs":["list","watch"]}
  - {"apiGroups":["kubeflow.org"],"resources":["pytorchjobs"],"verbs":["list","watch"]}
  - {"apiGroups":[""],"resourceNames":["slo-controller-config"],"resources":["configmaps"],"verbs":["list","watch"]}
---
# Source: moorage/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: moorage-allocator
  labels:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/instance: "moorage"
    app.kubernetes.io/component: allocator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: moorage-allocator}
subjects:
  - {kind: ServiceAccount, namespace: "moorage", name: moorage-allocator}
---
# Source: moorage/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: moorage-binder
  labels:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/instance: "moorage"
    app.kubernetes.io/component: binder
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: moorage-binder}
subjects:
  - {kind: ServiceAccount, namespace: "moorage", name: moorage-binder}
---
# Source: moorage/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: moorage-planner
  labels:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/instance: "moorage"
    app.kubernetes.io/component: planner
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: moorage-planner}
subjects:
  - {kind: ServiceAccount, namespace: "moorage", name: moorage-planner}
---
# Source: moorage/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: moorage-registrar
  labels:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/instance: "moorage"
    app.kubernetes.io/component: registrar
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: moorage-registrar}
subjects:
  - {kind: ServiceAccount, namespace: "moorage", name: moorage-registrar}
---
# Source: moorage/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: moorage-watcher
  labels:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/instance: "moorage"
    app.kubernetes.io/component: watcher
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: moorage-watcher}
subjects:
  - {kind: ServiceAccount, namespace: "moorage", name: moorage-watcher}
---
# Source: moorage/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: moorage-watcher-lease
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/instance: "moorage"
    app.kubernetes.io/component: watcher
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, update], resourceNames: [moorage-watcher]}
---
# Source: moorage/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: moorage-planner-lease
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/instance: "moorage"
    app.kubernetes.io/component: planner
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, update], resourceNames: [moorage-planner]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get], resourceNames: [moorage-watcher]}
---
# Source: moorage/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: moorage-allocator-lease
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/instance: "moorage"
    app.kubernetes.io/component: allocator
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, update], resourceNames: [moorage-allocator]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get], resourceNames: [moorage-watcher]}
---
# Source: moorage/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: moorage-registrar-lease
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/instance: "moorage"
    app.kubernetes.io/component: registrar
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, update], resourceNames: [moorage-registrar]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get], resourceNames: [moorage-watcher]}
---
# Source: moorage/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: moorage-watcher-lease
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/instance: "moorage"
    app.kubernetes.io/component: watcher
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: moorage-watcher-lease}
subjects:
  - {kind: ServiceAccount, namespace: "moorage", name: moorage-watcher}
---
# Source: moorage/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: moorage-planner-lease
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/instance: "moorage"
    app.kubernetes.io/component: planner
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: moorage-planner-lease}
subjects:
  - {kind: ServiceAccount, namespace: "moorage", name: moorage-planner}
---
# Source: moorage/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: moorage-allocator-lease
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/instance: "moorage"
    app.kubernetes.io/component: allocator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: moorage-allocator-lease}
subjects:
  - {kind: ServiceAccount, namespace: "moorage", name: moorage-allocator}
---
# Source: moorage/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: moorage-registrar-lease
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/instance: "moorage"
    app.kubernetes.io/component: registrar
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: moorage-registrar-lease}
subjects:
  - {kind: ServiceAccount, namespace: "moorage", name: moorage-registrar}

---
# Source: moorage/templates/nats.yaml
apiVersion: v1
kind: Service
metadata:
  name: moorage-nats
  namespace: "moorage"
  labels:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/instance: "moorage"
    app.kubernetes.io/component: nats
spec:
  selector:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/instance: "moorage"
    app.kubernetes.io/component: nats
  ports:
    - {name: client, port: 4222, targetPort: client}
---
# Source: moorage/templates/nats.yaml
apiVersion: v1
kind: Service
metadata:
  name: moorage-nats-peers
  namespace: "moorage"
  labels:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/instance: "moorage"
    app.kubernetes.io/component: nats-peers
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/instance: "moorage"
    app.kubernetes.io/component: nats
  ports:
    - {name: routes, port: 6222, targetPort: routes}
---
# Source: moorage/templates/services.yaml
apiVersion: v1
kind: Service
metadata:
  name: moorage-auditor
  namespace: "moorage"
  labels:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/instance: "moorage"
    app.kubernetes.io/component: auditor
spec:
  selector:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/instance: "moorage"
    app.kubernetes.io/component: auditor
  ports:
    - {name: dashboard, port: 8470, targetPort: dashboard}

---
# Source: moorage/templates/enforcer.yaml
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: moorage-enforcer
  namespace: "moorage"
  labels:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/instance: "moorage"
    app.kubernetes.io/component: enforcer
spec:
  updateStrategy:
    rollingUpdate: {maxUnavailable: "10%"}
  selector:
    matchLabels:
      app.kubernetes.io/name: moorage
      app.kubernetes.io/instance: "moorage"
      app.kubernetes.io/component: enforcer
  template:
    metadata:
      labels:
        app.kubernetes.io/name: moorage
        app.kubernetes.io/instance: "moorage"
        app.kubernetes.io/component: enforcer
        koordinator.sh/qosClass: SYSTEM  # so that no other class's flood or limit cuts it off from NATS
    spec:
      serviceAccountName: moorage-enforcer
      schedulerName: "default-scheduler"
      priorityClassName: "system-node-critical"
      nodeSelector: {"kubernetes.io/os":"linux"}
      tolerations: [{"operator":"Exists"}]
      enableServiceLinks: false
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      containers:
        - name: enforcer
          image: "moorage:0.2.0"
          imagePullPolicy: IfNotPresent
          args: [enforcer]
          env:
            - {name: MOORAGE_NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: HOST_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
            - {name: "MOORAGE_HOST_ROOT", value: "/host"}
            - {name: "MOORAGE_LOG_FORMAT", value: "json"}
            - {name: "MOORAGE_METRICS", value: "[$(HOST_IP)]:9465"}
            - {name: "MOORAGE_NATS", value: "tls://moorage-nats-0.moorage-nats-peers.moorage.svc:4222,tls://moorage-nats-1.moorage-nats-peers.moorage.svc:4222,tls://moorage-nats-2.moorage-nats-peers.moorage.svc:4222"}
            - {name: "MOORAGE_NATS_CA", value: "/etc/moorage/nats/ca.crt"}
            - {name: "MOORAGE_NATS_PASSWORD_FILE", value: "/etc/moorage/nats/password"}
            - {name: "MOORAGE_NATS_USER", value: "enforcer"}
          ports:
            - {name: metrics, containerPort: 9465}
          resources: {"requests":{"cpu":"50m","memory":"96Mi"}}
          startupProbe: {httpGet: {path: /livez, port: metrics}, periodSeconds: 2, failureThreshold: 90}
          livenessProbe: {httpGet: {path: /livez, port: metrics}, periodSeconds: 10, timeoutSeconds: 5}
          readinessProbe: {httpGet: {path: /readyz, port: metrics}, periodSeconds: 5, timeoutSeconds: 5}
          securityContext:
            runAsUser: 0
            runAsGroup: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL], add: [NET_ADMIN, BPF]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: login, mountPath: /etc/moorage/nats, readOnly: true}
            - {name: proc, mountPath: /host/proc, readOnly: true}
            - {name: sys, mountPath: /host/sys, readOnly: true}
            - {name: cgroups, mountPath: /host/sys/fs/cgroup}
            - {name: nri, mountPath: /host/run/nri}
            - {name: state, mountPath: /run/moorage}
            - {name: host-0, mountPath: "/host/var/lib/kubelet", readOnly: true, mountPropagation: HostToContainer}
      volumes:
        - name: login
          secret: {secretName: "moorage-nats-enforcer", defaultMode: 0440}
        - {name: proc, hostPath: {path: /proc}}
        - {name: sys, hostPath: {path: /sys}}
        - {name: cgroups, hostPath: {path: /sys/fs/cgroup}}
        - {name: nri, hostPath: {path: /run/nri, type: DirectoryOrCreate}}
        - {name: state, hostPath: {path: /run/moorage, type: DirectoryOrCreate}}
        - {name: host-0, hostPath: {path: "/var/lib/kubelet", type: Directory}}

---
# Source: moorage/templates/services.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: moorage-allocator
  namespace: "moorage"
  labels:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/instance: "moorage"
    app.kubernetes.io/component: allocator
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      app.kubernetes.io/name: moorage
      app.kubernetes.io/instance: "moorage"
      app.kubernetes.io/component: allocator
  template:
    metadata:
      labels:
        app.kubernetes.io/name: moorage
        app.kubernetes.io/instance: "moorage"
        app.kubernetes.io/component: allocator
    spec:
      serviceAccountName: moorage-allocator
      schedulerName: "default-scheduler"
      priorityClassName: "system-cluster-critical"
      nodeSelector: {"kubernetes.io/os":"linux"}
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    app.kubernetes.io/name: moorage
                    app.kubernetes.io/instance: "moorage"
                    app.kubernetes.io/component: allocator
      containers:
        - name: allocator
          image: "moorage:0.2.0"
          imagePullPolicy: IfNotPresent
          args: [allocator]
          env:
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            - {name: "MOORAGE_LEASE_NAMESPACE", value: "kube-system"}
            - {name: "MOORAGE_LOG_FORMAT", value: "json"}
            - {name: "MOORAGE_LOG_REPLICAS", value: "3"}
            - {name: "MOORAGE_METRICS", value: "[$(POD_IP)]:9464"}
            - {name: "MOORAGE_NATS", value: "tls://moorage-nats-0.moorage-nats-peers.moorage.svc:4222,tls://moorage-nats-1.moorage-nats-peers.moorage.svc:4222,tls://moorage-nats-2.moorage-nats-peers.moorage.svc:4222"}
            - {name: "MOORAGE_NATS_CA", value: "/etc/moorage/nats/ca.crt"}
            - {name: "MOORAGE_NATS_PASSWORD_FILE", value: "/etc/moorage/nats/password"}
            - {name: "MOORAGE_NATS_USER", value: "allocator"}
          ports:
            - {name: metrics, containerPort: 9464}
          resources: {"requests":{"cpu":"100m","memory":"256Mi"}}
          startupProbe: {httpGet: {path: /livez, port: metrics}, periodSeconds: 2, failureThreshold: 90}
          livenessProbe: {httpGet: {path: /livez, port: metrics}, periodSeconds: 10, timeoutSeconds: 5}
          readinessProbe: {httpGet: {path: /readyz, port: metrics}, periodSeconds: 5, timeoutSeconds: 5}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: login, mountPath: /etc/moorage/nats, readOnly: true}
      volumes:
        - name: login
          secret: {secretName: "moorage-nats-allocator", defaultMode: 0440}
---
# Source: moorage/templates/services.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: moorage-auditor
  namespace: "moorage"
  labels:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/instance: "moorage"
    app.kubernetes.io/component: auditor
spec:
  replicas: 1
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      app.kubernetes.io/name: moorage
      app.kubernetes.io/instance: "moorage"
      app.kubernetes.io/component: auditor
  template:
    metadata:
      labels:
        app.kubernetes.io/name: moorage
        app.kubernetes.io/instance: "moorage"
        app.kubernetes.io/component: auditor
    spec:
      serviceAccountName: moorage-auditor
      schedulerName: "default-scheduler"
      priorityClassName: "system-cluster-critical"
      nodeSelector: {"kubernetes.io/os":"linux"}
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    app.kubernetes.io/name: moorage
                    app.kubernetes.io/instance: "moorage"
                    app.kubernetes.io/component: auditor
      containers:
        - name: auditor
          image: "moorage:0.2.0"
          imagePullPolicy: IfNotPresent
          args: [auditor]
          env:
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            - {name: "MOORAGE_DASHBOARD", value: "0.0.0.0:8470"}
            - {name: "MOORAGE_LOG_FORMAT", value: "json"}
            - {name: "MOORAGE_METRICS", value: "[$(POD_IP)]:9464"}
            - {name: "MOORAGE_NATS", value: "tls://moorage-nats-0.moorage-nats-peers.moorage.svc:4222,tls://moorage-nats-1.moorage-nats-peers.moorage.svc:4222,tls://moorage-nats-2.moorage-nats-peers.moorage.svc:4222"}
            - {name: "MOORAGE_NATS_CA", value: "/etc/moorage/nats/ca.crt"}
            - {name: "MOORAGE_NATS_PASSWORD_FILE", value: "/etc/moorage/nats/password"}
            - {name: "MOORAGE_NATS_USER", value: "auditor"}
            - name: MOORAGE_DASHBOARD_TOKEN
              valueFrom: {secretKeyRef: {name: "moorage-dashboard", key: token}}
          ports:
            - {name: metrics, containerPort: 9464}
            - {name: dashboard, containerPort: 8470}
          resources: {"requests":{"cpu":"100m","memory":"512Mi"}}
          startupProbe: {httpGet: {path: /livez, port: metrics}, periodSeconds: 2, failureThreshold: 90}
          livenessProbe: {httpGet: {path: /livez, port: metrics}, periodSeconds: 10, timeoutSeconds: 5}
          readinessProbe: {httpGet: {path: /readyz, port: metrics}, periodSeconds: 5, timeoutSeconds: 5}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: login, mountPath: /etc/moorage/nats, readOnly: true}
      volumes:
        - name: login
          secret: {secretName: "moorage-nats-auditor", defaultMode: 0440}
---
# Source: moorage/templates/services.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: moorage-binder
  namespace: "moorage"
  labels:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/instance: "moorage"
    app.kubernetes.io/component: binder
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      app.kubernetes.io/name: moorage
      app.kubernetes.io/instance: "moorage"
      app.kubernetes.io/component: binder
  template:
    metadata:
      labels:
        app.kubernetes.io/name: moorage
        app.kubernetes.io/instance: "moorage"
        app.kubernetes.io/component: binder
    spec:
      serviceAccountName: moorage-binder
      schedulerName: "default-scheduler"
      priorityClassName: "system-cluster-critical"
      nodeSelector: {"kubernetes.io/os":"linux"}
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    app.kubernetes.io/name: moorage
                    app.kubernetes.io/instance: "moorage"
                    app.kubernetes.io/component: binder
      containers:
        - name: binder
          image: "moorage:0.2.0"
          imagePullPolicy: IfNotPresent
          args: [binder]
          env:
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            - {name: "MOORAGE_LOG_FORMAT", value: "json"}
            - {name: "MOORAGE_LOG_REPLICAS", value: "3"}
            - {name: "MOORAGE_METRICS", value: "[$(POD_IP)]:9464"}
            - {name: "MOORAGE_NATS", value: "tls://moorage-nats-0.moorage-nats-peers.moorage.svc:4222,tls://moorage-nats-1.moorage-nats-peers.moorage.svc:4222,tls://moorage-nats-2.moorage-nats-peers.moorage.svc:4222"}
            - {name: "MOORAGE_NATS_CA", value: "/etc/moorage/nats/ca.crt"}
            - {name: "MOORAGE_NATS_PASSWORD_FILE", value: "/etc/moorage/nats/password"}
            - {name: "MOORAGE_NATS_USER", value: "binder"}
          ports:
            - {name: metrics, containerPort: 9464}
          resources: {"requests":{"cpu":"100m","memory":"128Mi"}}
          startupProbe: {httpGet: {path: /livez, port: metrics}, periodSeconds: 2, failureThreshold: 90}
          livenessProbe: {httpGet: {path: /livez, port: metrics}, periodSeconds: 10, timeoutSeconds: 5}
          readinessProbe: {httpGet: {path: /readyz, port: metrics}, periodSeconds: 5, timeoutSeconds: 5}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: login, mountPath: /etc/moorage/nats, readOnly: true}
      volumes:
        - name: login
          secret: {secretName: "moorage-nats-binder", defaultMode: 0440}
---
# Source: moorage/templates/services.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: moorage-planner
  namespace: "moorage"
  labels:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/instance: "moorage"
    app.kubernetes.io/component: planner
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      app.kubernetes.io/name: moorage
      app.kubernetes.io/instance: "moorage"
      app.kubernetes.io/component: planner
  template:
    metadata:
      labels:
        app.kubernetes.io/name: moorage
        app.kubernetes.io/instance: "moorage"
        app.kubernetes.io/component: planner
    spec:
      serviceAccountName: moorage-planner
      schedulerName: "default-scheduler"
      priorityClassName: "system-cluster-critical"
      nodeSelector: {"kubernetes.io/os":"linux"}
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    app.kubernetes.io/name: moorage
                    app.kubernetes.io/instance: "moorage"
                    app.kubernetes.io/component: planner
      containers:
        - name: planner
          image: "moorage:0.2.0"
          imagePullPolicy: IfNotPresent
          args: [planner]
          env:
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            - {name: "MOORAGE_CONFIG", value: "/etc/moorage/config/moorage.yaml"}
            - {name: "MOORAGE_LEASE_NAMESPACE", value: "kube-system"}
            - {name: "MOORAGE_LOG_FORMAT", value: "json"}
            - {name: "MOORAGE_LOG_REPLICAS", value: "3"}
            - {name: "MOORAGE_METRICS", value: "[$(POD_IP)]:9464"}
            - {name: "MOORAGE_NATS", value: "tls://moorage-nats-0.moorage-nats-peers.moorage.svc:4222,tls://moorage-nats-1.moorage-nats-peers.moorage.svc:4222,tls://moorage-nats-2.moorage-nats-peers.moorage.svc:4222"}
            - {name: "MOORAGE_NATS_CA", value: "/etc/moorage/nats/ca.crt"}
            - {name: "MOORAGE_NATS_PASSWORD_FILE", value: "/etc/moorage/nats/password"}
            - {name: "MOORAGE_NATS_USER", value: "planner"}
            - {name: "MOORAGE_POOL", value: "default"}
          ports:
            - {name: metrics, containerPort: 9464}
          resources: {"requests":{"cpu":"500m","memory":"512Mi"}}
          startupProbe: {httpGet: {path: /livez, port: metrics}, periodSeconds: 2, failureThreshold: 90}
          livenessProbe: {httpGet: {path: /livez, port: metrics}, periodSeconds: 10, timeoutSeconds: 5}
          readinessProbe: {httpGet: {path: /readyz, port: metrics}, periodSeconds: 5, timeoutSeconds: 5}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: login, mountPath: /etc/moorage/nats, readOnly: true}
            - {name: config, mountPath: /etc/moorage/config, readOnly: true}
      volumes:
        - name: login
          secret: {secretName: "moorage-nats-planner", defaultMode: 0440}
        - name: config
          configMap: {name: moorage-planner}
---
# Source: moorage/templates/services.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: moorage-registrar
  namespace: "moorage"
  labels:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/instance: "moorage"
    app.kubernetes.io/component: registrar
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      app.kubernetes.io/name: moorage
      app.kubernetes.io/instance: "moorage"
      app.kubernetes.io/component: registrar
  template:
    metadata:
      labels:
        app.kubernetes.io/name: moorage
        app.kubernetes.io/instance: "moorage"
        app.kubernetes.io/component: registrar
    spec:
      serviceAccountName: moorage-registrar
      schedulerName: "default-scheduler"
      priorityClassName: "system-cluster-critical"
      nodeSelector: {"kubernetes.io/os":"linux"}
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    app.kubernetes.io/name: moorage
                    app.kubernetes.io/instance: "moorage"
                    app.kubernetes.io/component: registrar
      containers:
        - name: registrar
          image: "moorage:0.2.0"
          imagePullPolicy: IfNotPresent
          args: [registrar]
          env:
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            - {name: "MOORAGE_LEASE_NAMESPACE", value: "kube-system"}
            - {name: "MOORAGE_LOG_FORMAT", value: "json"}
            - {name: "MOORAGE_LOG_REPLICAS", value: "3"}
            - {name: "MOORAGE_METRICS", value: "[$(POD_IP)]:9464"}
            - {name: "MOORAGE_NATS", value: "tls://moorage-nats-0.moorage-nats-peers.moorage.svc:4222,tls://moorage-nats-1.moorage-nats-peers.moorage.svc:4222,tls://moorage-nats-2.moorage-nats-peers.moorage.svc:4222"}
            - {name: "MOORAGE_NATS_CA", value: "/etc/moorage/nats/ca.crt"}
            - {name: "MOORAGE_NATS_PASSWORD_FILE", value: "/etc/moorage/nats/password"}
            - {name: "MOORAGE_NATS_USER", value: "registrar"}
          ports:
            - {name: metrics, containerPort: 9464}
          resources: {"requests":{"cpu":"100m","memory":"256Mi"}}
          startupProbe: {httpGet: {path: /livez, port: metrics}, periodSeconds: 2, failureThreshold: 90}
          livenessProbe: {httpGet: {path: /livez, port: metrics}, periodSeconds: 10, timeoutSeconds: 5}
          readinessProbe: {httpGet: {path: /readyz, port: metrics}, periodSeconds: 5, timeoutSeconds: 5}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: login, mountPath: /etc/moorage/nats, readOnly: true}
      volumes:
        - name: login
          secret: {secretName: "moorage-nats-registrar", defaultMode: 0440}
---
# Source: moorage/templates/services.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: moorage-watcher
  namespace: "moorage"
  labels:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/instance: "moorage"
    app.kubernetes.io/component: watcher
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      app.kubernetes.io/name: moorage
      app.kubernetes.io/instance: "moorage"
      app.kubernetes.io/component: watcher
  template:
    metadata:
      labels:
        app.kubernetes.io/name: moorage
        app.kubernetes.io/instance: "moorage"
        app.kubernetes.io/component: watcher
    spec:
      serviceAccountName: moorage-watcher
      schedulerName: "default-scheduler"
      priorityClassName: "system-cluster-critical"
      nodeSelector: {"kubernetes.io/os":"linux"}
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    app.kubernetes.io/name: moorage
                    app.kubernetes.io/instance: "moorage"
                    app.kubernetes.io/component: watcher
      containers:
        - name: watcher
          image: "moorage:0.2.0"
          imagePullPolicy: IfNotPresent
          args: [watcher]
          env:
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            - {name: "MOORAGE_CONFIG_NAMESPACE", value: "koordinator-system"}
            - {name: "MOORAGE_LEASE_NAMESPACE", value: "kube-system"}
            - {name: "MOORAGE_LOG_FORMAT", value: "json"}
            - {name: "MOORAGE_LOG_REPLICAS", value: "3"}
            - {name: "MOORAGE_METRICS", value: "[$(POD_IP)]:9464"}
            - {name: "MOORAGE_NATS", value: "tls://moorage-nats-0.moorage-nats-peers.moorage.svc:4222,tls://moorage-nats-1.moorage-nats-peers.moorage.svc:4222,tls://moorage-nats-2.moorage-nats-peers.moorage.svc:4222"}
            - {name: "MOORAGE_NATS_CA", value: "/etc/moorage/nats/ca.crt"}
            - {name: "MOORAGE_NATS_PASSWORD_FILE", value: "/etc/moorage/nats/password"}
            - {name: "MOORAGE_NATS_USER", value: "watcher"}
            - {name: "MOORAGE_SLO_CONFIG_NAME", value: "slo-controller-config"}
          ports:
            - {name: metrics, containerPort: 9464}
          resources: {"requests":{"cpu":"100m","memory":"256Mi"}}
          startupProbe: {httpGet: {path: /livez, port: metrics}, periodSeconds: 2, failureThreshold: 90}
          livenessProbe: {httpGet: {path: /livez, port: metrics}, periodSeconds: 10, timeoutSeconds: 5}
          readinessProbe: {httpGet: {path: /readyz, port: metrics}, periodSeconds: 5, timeoutSeconds: 5}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: login, mountPath: /etc/moorage/nats, readOnly: true}
      volumes:
        - name: login
          secret: {secretName: "moorage-nats-watcher", defaultMode: 0440}
---
# Source: moorage/templates/nats.yaml
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: moorage-nats
  namespace: "moorage"
  labels:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/instance: "moorage"
    app.kubernetes.io/component: nats
spec:
  replicas: 3
  serviceName: moorage-nats-peers
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app.kubernetes.io/name: moorage
      app.kubernetes.io/instance: "moorage"
      app.kubernetes.io/component: nats
  template:
    metadata:
      labels:
        app.kubernetes.io/name: moorage
        app.kubernetes.io/instance: "moorage"
        app.kubernetes.io/component: nats
      annotations:
        moorage.io/config-hash: "9333fbf87ada903711a4ba86c15e51b4cf88bc288a6cf1745206f5a87c312552"
    spec:
      serviceAccountName: moorage-nats
      schedulerName: "default-scheduler"
      priorityClassName: "system-cluster-critical"
      nodeSelector: {"kubernetes.io/os":"linux"}
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    app.kubernetes.io/name: moorage
                    app.kubernetes.io/instance: "moorage"
                    app.kubernetes.io/component: nats
      containers:
        - name: nats
          image: "docker.io/library/nats:2.15-alpine"
          args: [--config, /etc/nats/config/nats.conf]
          env:
            - {name: NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_NAME, value: "'$(NAME)'"}
            - {name: CLIENT_ADDRESS, value: "':4222'"}
            - {name: ROUTE_ADDRESS, value: "':6222'"}
            - {name: MONITOR_ADDRESS, value: "':8222'"}
            - name: ALLOCATOR_SECRET
              valueFrom: {secretKeyRef: {name: "moorage-nats-allocator", key: password}}
            - {name: ALLOCATOR_PASSWORD, value: "'$(ALLOCATOR_SECRET)'"}
            - name: AUDITOR_SECRET
              valueFrom: {secretKeyRef: {name: "moorage-nats-auditor", key: password}}
            - {name: AUDITOR_PASSWORD, value: "'$(AUDITOR_SECRET)'"}
            - name: BINDER_SECRET
              valueFrom: {secretKeyRef: {name: "moorage-nats-binder", key: password}}
            - {name: BINDER_PASSWORD, value: "'$(BINDER_SECRET)'"}
            - name: ENFORCER_SECRET
              valueFrom: {secretKeyRef: {name: "moorage-nats-enforcer", key: password}}
            - {name: ENFORCER_PASSWORD, value: "'$(ENFORCER_SECRET)'"}
            - name: PLANNER_SECRET
              valueFrom: {secretKeyRef: {name: "moorage-nats-planner", key: password}}
            - {name: PLANNER_PASSWORD, value: "'$(PLANNER_SECRET)'"}
            - name: REGISTRAR_SECRET
              valueFrom: {secretKeyRef: {name: "moorage-nats-registrar", key: password}}
            - {name: REGISTRAR_PASSWORD, value: "'$(REGISTRAR_SECRET)'"}
            - name: WATCHER_SECRET
              valueFrom: {secretKeyRef: {name: "moorage-nats-watcher", key: password}}
            - {name: WATCHER_PASSWORD, value: "'$(WATCHER_SECRET)'"}
          ports:
            - {name: client, containerPort: 4222}
            - {name: routes, containerPort: 6222}
            - {name: monitor, containerPort: 8222}
          resources: {"requests":{"cpu":"200m","memory":"512Mi"}}
          startupProbe: {httpGet: {path: /healthz, port: monitor}, periodSeconds: 5, timeoutSeconds: 5, failureThreshold: 180}
          livenessProbe: {httpGet: {path: "/healthz?js-enabled-only=true", port: monitor}, periodSeconds: 30, timeoutSeconds: 5}
          readinessProbe: {httpGet: {path: "/healthz?js-server-only=true", port: monitor}, periodSeconds: 5, timeoutSeconds: 5}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/nats/config, readOnly: true}
            - {name: tls, mountPath: /etc/nats/tls, readOnly: true}
            - {name: log, mountPath: /var/lib/nats}
      volumes:
        - name: config
          configMap: {name: moorage-nats}
        - name: tls
          secret: {secretName: "moorage-nats-tls", defaultMode: 0440}
  volumeClaimTemplates:
    - metadata: {name: log}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: "10Gi"}}
---
# Source: moorage/templates/admission.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: moorage-pods
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [pods, pods/status, pods/binding, bindings, replicationcontrollers]}
      - {apiGroups: [apps], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [deployments, replicasets, statefulsets, daemonsets]}
      - {apiGroups: [batch], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [jobs, cronjobs]}
  matchConditions:
    - name: not-the-binder
      expression: request.userInfo.username != 'system:serviceaccount:moorage:moorage-binder'
  variables:
    - name: newPod
      expression: >-
        object == null ? dyn({}) :
        dyn(object).?spec.?jobTemplate.?spec.?template.or(dyn(object).?spec.?template).orValue(dyn(object))
    - name: newAnnotations
      expression: dyn(variables.newPod.?metadata.?annotations.orValue({}))
    - name: newLabels
      expression: dyn(variables.newPod.?metadata.?labels.orValue({}))
    - name: oldPod
      expression: >-
        oldObject == null ? dyn({}) :
        dyn(oldObject).?spec.?jobTemplate.?spec.?template.or(dyn(oldObject).?spec.?template).orValue(dyn(oldObject))
    - name: oldAnnotations
      expression: dyn(variables.oldPod.?metadata.?annotations.orValue({}))
    - name: oldLabels
      expression: dyn(variables.oldPod.?metadata.?labels.orValue({}))
    - name: newClass
      expression: >-
        variables.newLabels[?'koordinator.sh/qosClass'] == variables.oldLabels[?'koordinator.sh/qosClass'] ? '' :
        string(variables.newLabels[?'koordinator.sh/qosClass'].orValue(''))
    - name: isOurs
      expression: variables.newPod.?spec.?schedulerName.orValue('') in ["moorage"]
    - name: text0
      expression: >-
        !variables.isOurs || variables.newAnnotations[?'scheduling.koordinator.sh/numa-topology-spec'] == variables.oldAnnotations[?'scheduling.koordinator.sh/numa-topology-spec'] ? '' :
        string(variables.newAnnotations[?'scheduling.koordinator.sh/numa-topology-spec'].orValue(''))
    - name: text1
      expression: >-
        !variables.isOurs || variables.newAnnotations[?'scheduling.koordinator.sh/resource-spec'] == variables.oldAnnotations[?'scheduling.koordinator.sh/resource-spec'] ? '' :
        string(variables.newAnnotations[?'scheduling.koordinator.sh/resource-spec'].orValue(''))
    - name: text2
      expression: >-
        !variables.isOurs || variables.newAnnotations[?'volcano.sh/numa-topology-policy'] == variables.oldAnnotations[?'volcano.sh/numa-topology-policy'] ? '' :
        string(variables.newAnnotations[?'volcano.sh/numa-topology-policy'].orValue(''))
  validations:
    - expression: >-
        variables.newAnnotations[?'scheduling.koordinator.sh/resource-status'] == variables.oldAnnotations[?'scheduling.koordinator.sh/resource-status'] ||
        (request.kind.kind != 'Pod' && !('scheduling.koordinator.sh/resource-status' in variables.newAnnotations)) ||
        authorizer.group('').resource('pods').subresource('binding').check('create').allowed()
      reason: Forbidden
      message: only a scheduler may set, change or remove the annotation scheduling.koordinator.sh/resource-status
    - expression: >-
        variables.newAnnotations[?'scheduling.moorage.io/provisional'] == variables.oldAnnotations[?'scheduling.moorage.io/provisional'] ||
        (request.kind.kind != 'Pod' && !('scheduling.moorage.io/provisional' in variables.newAnnotations)) ||
        authorizer.group('').resource('pods').subresource('binding').check('create').allowed()
      reason: Forbidden
      message: only a scheduler may set, change or remove the annotation scheduling.moorage.io/provisional
    - expression: variables.newClass != 'SYSTEM' || request.namespace in ["kube-system","koordinator-system","moorage"]
      reason: Forbidden
      message: "the label koordinator.sh/qosClass may be SYSTEM only in these namespaces: kube-system, koordinator-system, moorage"
    - expression: "!variables.isOurs || variables.newClass in [\"\",\"LSE\",\"LSR\",\"LS\",\"BE\",\"SYSTEM\"]"
      message: "the label koordinator.sh/qosClass must be one of: LSE, LSR, LS, BE, SYSTEM"
    - expression: >-
        variables.text0 == '' || size(variables.text0) > 4096 || variables.text0.matches(r'(?s)^\s*(null|\{(\s*|\s*"([^"\\]|\\.)*"\s*:\s*("([^"\\]|\\.)*"|[-+.0-9eE]+|true|false|null|[\[{].*[\]}])\s*(,\s*"([^"\\]|\\.)*"\s*:\s*("([^"\\]|\\.)*"|[-+.0-9eE]+|true|false|null|[\[{].*[\]}])\s*)*)\})?\s*$')
      message: the annotation scheduling.koordinator.sh/numa-topology-spec must be a JSON object
    - expression: >-
        size(variables.text0) > 4096 || !variables.text0.matches(r'^[^{\\]*\{[^{\\]*"numaAllocateStrategy"\s*:[^{\\]*$') ||
        variables.text0.matches(r'"numaAllocateStrategy"\s*:\s*(null|"(|MostAllocated|LeastAllocated|DistributeEvenly)")')
      message: "numaAllocateStrategy in the annotation scheduling.koordinator.sh/numa-topology-spec must be one of: MostAllocated, LeastAllocated, DistributeEvenly"
    - expression: >-
        size(variables.text0) > 4096 || !variables.text0.matches(r'^[^{\\]*\{[^{\\]*"numaTopologyPolicy"\s*:[^{\\]*$') ||
        variables.text0.matches(r'"numaTopologyPolicy"\s*:\s*(null|"(|None|BestEffort|Restricted|SingleNUMANode)")')
      message: "numaTopologyPolicy in the annotation scheduling.koordinator.sh/numa-topology-spec must be one of: None, BestEffort, Restricted, SingleNUMANode"
    - expression: >-
        size(variables.text0) > 4096 || !variables.text0.matches(r'^[^{\\]*\{[^{\\]*"singleNUMANodeExclusive"\s*:[^{\\]*$') ||
        variables.text0.matches(r'"singleNUMANodeExclusive"\s*:\s*(null|"(|Preferred|Required)")')
      message: "singleNUMANodeExclusive in the annotation scheduling.koordinator.sh/numa-topology-spec must be one of: Preferred, Required"
    - expression: >-
        variables.text1 == '' || size(variables.text1) > 4096 || variables.text1.matches(r'(?s)^\s*(null|\{(\s*|\s*"([^"\\]|\\.)*"\s*:\s*("([^"\\]|\\.)*"|[-+.0-9eE]+|true|false|null|[\[{].*[\]}])\s*(,\s*"([^"\\]|\\.)*"\s*:\s*("([^"\\]|\\.)*"|[-+.0-9eE]+|true|false|null|[\[{].*[\]}])\s*)*)\})?\s*$')
      message: the annotation scheduling.koordinator.sh/resource-spec must be a JSON object
    - expression: >-
        size(variables.text1) > 4096 || !variables.text1.matches(r'^[^{\\]*\{[^{\\]*"numaAllocateStrategy"\s*:[^{\\]*$') ||
        variables.text1.matches(r'"numaAllocateStrategy"\s*:\s*(null|"(|MostAllocated|LeastAllocated|DistributeEvenly)")')
      message: "numaAllocateStrategy in the annotation scheduling.koordinator.sh/resource-spec must be one of: MostAllocated, LeastAllocated, DistributeEvenly"
    - expression: >-
        size(variables.text1) > 4096 || !variables.text1.matches(r'^[^{\\]*\{[^{\\]*"numaTopologyPolicy"\s*:[^{\\]*$') ||
        variables.text1.matches(r'"numaTopologyPolicy"\s*:\s*(null|"(|None|BestEffort|Restricted|SingleNUMANode)")')
      message: "numaTopologyPolicy in the annotation scheduling.koordinator.sh/resource-spec must be one of: None, BestEffort, Restricted, SingleNUMANode"
    - expression: >-
        size(variables.text1) > 4096 || !variables.text1.matches(r'^[^{\\]*\{[^{\\]*"preferredCPUBindPolicy"\s*:[^{\\]*$') ||
        variables.text1.matches(r'"preferredCPUBindPolicy"\s*:\s*(null|"(|Default|FullPCPUs|SpreadByPCPUs|ConstrainedBurst)")')
      message: "preferredCPUBindPolicy in the annotation scheduling.koordinator.sh/resource-spec must be one of: Default, FullPCPUs, SpreadByPCPUs, ConstrainedBurst"
    - expression: >-
        size(variables.text1) > 4096 || !variables.text1.matches(r'^[^{\\]*\{[^{\\]*"preferredCPUExclusivePolicy"\s*:[^{\\]*$') ||
        variables.text1.matches(r'"preferredCPUExclusivePolicy"\s*:\s*(null|"(|None|PCPULevel|NUMANodeLevel)")')
      message: "preferredCPUExclusivePolicy in the annotation scheduling.koordinator.sh/resource-spec must be one of: None, PCPULevel, NUMANodeLevel"
    - expression: >-
        size(variables.text1) > 4096 || !variables.text1.matches(r'^[^{\\]*\{[^{\\]*"requiredCPUBindPolicy"\s*:[^{\\]*$') ||
        variables.text1.matches(r'"requiredCPUBindPolicy"\s*:\s*(null|"(|Default|FullPCPUs|SpreadByPCPUs|ConstrainedBurst)")')
      message: "requiredCPUBindPolicy in the annotation scheduling.koordinator.sh/resource-spec must be one of: Default, FullPCPUs, SpreadByPCPUs, ConstrainedBurst"
    - expression: >-
        size(variables.text1) > 4096 || !variables.text1.matches(r'^[^{\\]*\{[^{\\]*"singleNUMANodeExclusive"\s*:[^{\\]*$') ||
        variables.text1.matches(r'"singleNUMANodeExclusive"\s*:\s*(null|"(|Preferred|Required)")')
      message: "singleNUMANodeExclusive in the annotation scheduling.koordinator.sh/resource-spec must be one of: Preferred, Required"
    - expression: variables.text2 in ["","none","best-effort","restricted","single-numa-node"]
      message: "the annotation volcano.sh/numa-topology-policy must be one of: none, best-effort, restricted, single-numa-node"
---
# Source: moorage/templates/admission.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: moorage-claims
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [resource.k8s.io], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [resourceclaims, resourceclaimtemplates]}
  matchConditions:
    - name: not-the-allocator
      expression: request.userInfo.username != 'system:serviceaccount:moorage:moorage-allocator'
  variables:
    - name: newLabels
      expression: >-
        object == null ? dyn({}) :
        dyn(dyn(object).?spec.?metadata.or(dyn(object).?metadata).?labels.orValue({}))
    - name: oldLabels
      expression: >-
        oldObject == null ? dyn({}) :
        dyn(dyn(oldObject).?spec.?metadata.or(dyn(oldObject).?metadata).?labels.orValue({}))
  validations:
    - expression: >-
        variables.newLabels[?'scheduling.moorage.io/allocation'] == variables.oldLabels[?'scheduling.moorage.io/allocation'] ||
        authorizer.group('resource.k8s.io').resource('resourceclaims').subresource('status').check('patch').allowed()
      reason: Forbidden
      message: only a scheduler may set, change or remove the label scheduling.moorage.io/allocation
    - expression: >-
        variables.newLabels[?'scheduling.moorage.io/fenced'] == variables.oldLabels[?'scheduling.moorage.io/fenced'] ||
        authorizer.group('resource.k8s.io').resource('resourceclaims').subresource('status').check('patch').allowed()
      reason: Forbidden
      message: only a scheduler may set, change or remove the label scheduling.moorage.io/fenced
---
# Source: moorage/templates/admission.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: moorage-pods
spec:
  policyName: moorage-pods
  validationActions: [Warn, Audit]
---
# Source: moorage/templates/admission.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: moorage-claims
spec:
  policyName: moorage-claims
  validationActions: [Warn, Audit]
---
# Source: moorage/templates/setup.yaml
apiVersion: v1
kind: ResourceQuota
metadata:
  name: moorage-setup
  namespace: "moorage"
  labels:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/instance: "moorage"
    app.kubernetes.io/component: setup
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-weight: "0"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  hard: {pods: 1G}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-cluster-critical, system-node-critical]}
---
# Source: moorage/templates/setup.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: moorage-setup
  namespace: "moorage"
  labels:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/instance: "moorage"
    app.kubernetes.io/component: setup
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-weight: "0"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
---
# Source: moorage/templates/setup.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: moorage-setup
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-weight: "0"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
rules:
  - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [create]}
---
# Source: moorage/templates/setup.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: moorage-setup
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-weight: "0"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: moorage-setup}
subjects:
  - {kind: ServiceAccount, namespace: "moorage", name: moorage-setup}
---
# Source: moorage/templates/setup.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: moorage-setup
  namespace: "moorage"
  labels:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/instance: "moorage"
    app.kubernetes.io/component: setup
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-weight: "0"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
  - {apiGroups: [""], resources: [secrets], verbs: [get], resourceNames: ["moorage-nats-allocator","moorage-nats-auditor","moorage-nats-binder","moorage-nats-enforcer","moorage-nats-planner","moorage-nats-registrar","moorage-nats-watcher","moorage-nats-tls","moorage-dashboard"]}
  - {apiGroups: [""], resources: [secrets], verbs: [patch], resourceNames: ["moorage-nats-allocator","moorage-nats-auditor","moorage-nats-binder","moorage-nats-enforcer","moorage-nats-planner","moorage-nats-registrar","moorage-nats-watcher"]}
---
# Source: moorage/templates/setup.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: moorage-setup
  namespace: "moorage"
  labels:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/instance: "moorage"
    app.kubernetes.io/component: setup
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-weight: "0"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: moorage-setup}
subjects:
  - {kind: ServiceAccount, namespace: "moorage", name: moorage-setup}
---
# Source: moorage/templates/setup.yaml
apiVersion: batch/v1
kind: Job
metadata:
  name: moorage-setup
  namespace: "moorage"
  labels:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/instance: "moorage"
    app.kubernetes.io/component: setup
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-weight: "1"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  ttlSecondsAfterFinished: 300
  template:
    metadata:
      labels:
        app.kubernetes.io/name: moorage
        app.kubernetes.io/instance: "moorage"
        app.kubernetes.io/component: setup
    spec:
      serviceAccountName: moorage-setup
      restartPolicy: Never
      schedulerName: "default-scheduler"
      priorityClassName: "system-cluster-critical"
      nodeSelector: {"kubernetes.io/os":"linux"}
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: crds
          image: "moorage:0.2.0"
          imagePullPolicy: IfNotPresent
          args:
            - crds
          resources: {requests: {cpu: 50m, memory: 96Mi}}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
        - name: credentials
          image: "moorage:0.2.0"
          imagePullPolicy: IfNotPresent
          args:
            - credentials
            - --namespace=moorage
            - --login-secret=moorage-nats-allocator
            - --login-secret=moorage-nats-auditor
            - --login-secret=moorage-nats-binder
            - --login-secret=moorage-nats-enforcer
            - --login-secret=moorage-nats-planner
            - --login-secret=moorage-nats-registrar
            - --login-secret=moorage-nats-watcher
            - --tls-secret=moorage-nats-tls
            - --server-name=moorage-nats.moorage.svc
            - --server-name=*.moorage-nats-peers.moorage.svc
            - --server-name=localhost
            - --server-name=127.0.0.1
            - --token-secret=moorage-dashboard
          resources: {requests: {cpu: 50m, memory: 96Mi}}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}

