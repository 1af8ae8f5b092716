# A gang needs a node for each of its two pods, both in one rack. Only rack-2 has two nodes. Try: moorage explain ring
apiVersion: topology.volcano.sh/v1alpha1
kind: HyperNode
metadata:
  name: rack-1
spec:
  tier: 1
  tierName: rack
  members:
    - {type: Node, selector: {exactMatch: {name: small}}}
---
apiVersion: topology.volcano.sh/v1alpha1
kind: HyperNode
metadata:
  name: rack-2
spec:
  tier: 1
  tierName: rack
  members:
    - {type: Node, selector: {regexMatch: {pattern: "^(two|four)-"}}}
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: PodGroup
metadata:
  name: ring
spec:
  minMember: 2
  networkTopology: {mode: hard, highestTierName: rack}
---
apiVersion: v1
kind: Pod
metadata:
  name: ring-0
  labels: {app: ring}
  annotations:
    scheduling.k8s.io/group-name: ring
    volcano.sh/task-index: "0"
spec:
  schedulerName: moorage
  affinity:
    podAntiAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        - {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: ring}}}
  containers:
    - name: main
      image: docker.io/library/busybox
      command: [sleep, infinity]
      resources:
        requests: {cpu: 100m}
---
apiVersion: v1
kind: Pod
metadata:
  name: ring-1
  labels: {app: ring}
  annotations:
    scheduling.k8s.io/group-name: ring
    volcano.sh/task-index: "1"
spec:
  schedulerName: moorage
  affinity:
    podAntiAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        - {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: ring}}}
  containers:
    - name: main
      image: docker.io/library/busybox
      command: [sleep, infinity]
      resources:
        requests: {cpu: 100m}
