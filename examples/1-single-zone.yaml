# CPUs, memory and hugepages from one zone. A Guaranteed pod that names a policy is pinned.
apiVersion: v1
kind: Pod
metadata:
  name: database
  annotations:
    scheduling.koordinator.sh/numa-topology-spec: '{"numaTopologyPolicy": "SingleNUMANode"}'
spec:
  schedulerName: moorage
  containers:
    - name: main
      image: docker.io/library/busybox
      command: [sleep, infinity]
      resources:
        limits: {cpu: 12, memory: 48Gi, hugepages-1Gi: 8Gi}
