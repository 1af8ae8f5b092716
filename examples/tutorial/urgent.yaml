# A pod of high priority that needs a whole zone of the small node.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: high
value: 1000
---
apiVersion: v1
kind: Pod
metadata:
  name: urgent
  annotations:
    scheduling.koordinator.sh/numa-topology-spec: '{"numaTopologyPolicy": "SingleNUMANode"}'
spec:
  schedulerName: moorage
  priorityClassName: high
  nodeSelector:
    kubernetes.io/hostname: small
  containers:
    - name: main
      image: docker.io/library/busybox
      command: [sleep, infinity]
      resources:
        limits: {cpu: 8, memory: 4Gi}
