# Two pods leave 3 CPUs free in each zone of the small node.
apiVersion: v1
kind: Pod
metadata:
  name: encoder-1
  annotations:
    scheduling.koordinator.sh/numa-topology-spec: '{"numaTopologyPolicy": "SingleNUMANode"}'
spec:
  schedulerName: moorage
  nodeSelector:
    kubernetes.io/hostname: small
  containers:
    - name: main
      image: docker.io/library/busybox
      command: [sleep, infinity]
      resources:
        limits: {cpu: 5, memory: 2Gi}
---
# Volcano's spelling of the policy works too.
apiVersion: v1
kind: Pod
metadata:
  name: encoder-2
  annotations:
    volcano.sh/numa-topology-policy: single-numa-node
spec:
  schedulerName: moorage
  nodeSelector:
    kubernetes.io/hostname: small
  containers:
    - name: main
      image: docker.io/library/busybox
      command: [sleep, infinity]
      resources:
        limits: {cpu: 5, memory: 2Gi}
---
# The node has 6 CPUs free, but not 4 in one zone. This pod waits until one of the others is deleted.
apiVersion: v1
kind: Pod
metadata:
  name: encoder-3
  annotations:
    scheduling.koordinator.sh/numa-topology-spec: '{"numaTopologyPolicy": "SingleNUMANode"}'
spec:
  schedulerName: moorage
  nodeSelector:
    kubernetes.io/hostname: small
  containers:
    - name: main
      image: docker.io/library/busybox
      command: [sleep, infinity]
      resources:
        limits: {cpu: 4, memory: 2Gi}
