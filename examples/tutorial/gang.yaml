# Three pods that each need most of a zone, and are of no use apart.
apiVersion: scheduling.volcano.sh/v1beta1
kind: PodGroup
metadata:
  name: ranks
spec:
  minMember: 3
---
apiVersion: v1
kind: Pod
metadata:
  name: rank-0
  annotations:
    scheduling.k8s.io/group-name: ranks
    scheduling.koordinator.sh/numa-topology-spec: '{"numaTopologyPolicy": "SingleNUMANode"}'
spec:
  schedulerName: moorage
  nodeSelector:
    kubernetes.io/hostname: four-zones
  containers:
    - name: main
      image: docker.io/library/busybox
      command: [sleep, infinity]
      resources:
        limits: {cpu: 12, memory: 4Gi}
---
apiVersion: v1
kind: Pod
metadata:
  name: rank-1
  annotations:
    scheduling.k8s.io/group-name: ranks
    scheduling.koordinator.sh/numa-topology-spec: '{"numaTopologyPolicy": "SingleNUMANode"}'
spec:
  schedulerName: moorage
  nodeSelector:
    kubernetes.io/hostname: four-zones
  containers:
    - name: main
      image: docker.io/library/busybox
      command: [sleep, infinity]
      resources:
        limits: {cpu: 12, memory: 4Gi}
---
apiVersion: v1
kind: Pod
metadata:
  name: rank-2
  annotations:
    scheduling.k8s.io/group-name: ranks
    scheduling.koordinator.sh/numa-topology-spec: '{"numaTopologyPolicy": "SingleNUMANode"}'
spec:
  schedulerName: moorage
  nodeSelector:
    kubernetes.io/hostname: four-zones
  containers:
    - name: main
      image: docker.io/library/busybox
      command: [sleep, infinity]
      resources:
        limits: {cpu: 12, memory: 4Gi}
