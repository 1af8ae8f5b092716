# Two CPUs of its own, in one zone of the small node.
apiVersion: v1
kind: Pod
metadata:
  name: cache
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
        limits: {cpu: 2, memory: 1Gi}
