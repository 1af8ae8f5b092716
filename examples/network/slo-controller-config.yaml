# Services are guaranteed half of each node's bandwidth. Batch work is guaranteed a tenth, and borrows what is idle.
apiVersion: v1
kind: Namespace
metadata:
  name: koordinator-system
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: slo-controller-config
  namespace: koordinator-system
data:
  resource-qos-config: |
    {"clusterStrategy": {
       "lsClass": {"networkQOS": {"enable": true, "egressRequest": 50, "ingressRequest": 50}},
       "beClass": {"networkQOS": {"enable": true, "egressRequest": 10, "ingressRequest": 10}}},
     "nodeStrategies": [
       {"name": "edge", "nodeSelector": {"matchLabels": {"pool": "edge"}},
        "beClass": {"networkQOS": {"egressLimit": "200M"}}}]}
  system-config: |
    {"clusterStrategy": {"totalNetworkBandwidth": "10G"}}
