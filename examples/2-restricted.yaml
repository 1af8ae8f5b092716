# Too large for one zone of this node, so it gets the two that are closest, in whole cores.
apiVersion: v1
kind: Pod
metadata:
  name: solver
  annotations:
    scheduling.koordinator.sh/numa-topology-spec: '{"numaTopologyPolicy": "Restricted"}'
    scheduling.koordinator.sh/resource-spec: '{"requiredCPUBindPolicy": "FullPCPUs"}'
spec:
  schedulerName: moorage
  nodeSelector:
    kubernetes.io/hostname: four-zones
  containers:
    - name: main
      image: docker.io/library/busybox
      command: [sleep, infinity]
      resources:
        limits: {cpu: 24, memory: 80Gi}
