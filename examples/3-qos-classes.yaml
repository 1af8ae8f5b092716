# Pinned by its QoS class, with no NUMA policy, and to one thread of each core.
apiVersion: v1
kind: Pod
metadata:
  name: gateway
  labels:
    koordinator.sh/qosClass: LSR
  annotations:
    scheduling.koordinator.sh/resource-spec: '{"preferredCPUBindPolicy": "SpreadByPCPUs"}'
spec:
  schedulerName: moorage
  nodeSelector:
    kubernetes.io/hostname: two-sockets
  containers:
    - name: main
      image: docker.io/library/busybox
      command: [sleep, infinity]
      resources:
        limits: {cpu: 4, memory: 8Gi}
---
# An ordinary pod. It runs on the CPUs that nobody has pinned.
apiVersion: v1
kind: Pod
metadata:
  name: web
spec:
  schedulerName: moorage
  nodeSelector:
    kubernetes.io/hostname: two-sockets
  containers:
    - name: main
      image: docker.io/library/busybox
      command: [sleep, infinity]
      resources:
        requests: {cpu: 500m, memory: 1Gi}
