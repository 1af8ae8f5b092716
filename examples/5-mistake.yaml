# A mistake harms only its own pod, and the message names the key and the value.
apiVersion: v1
kind: Pod
metadata:
  name: typo
  annotations:
    scheduling.koordinator.sh/numa-topology-spec: '{"numaTopologyPolicy": "SingleNumaNode"}'
spec:
  schedulerName: moorage
  containers:
    - name: main
      image: docker.io/library/busybox
      command: [sleep, infinity]
      resources:
        limits: {cpu: 2, memory: 1Gi}
