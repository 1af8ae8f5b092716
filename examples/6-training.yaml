# Two GPUs, a NIC, eight CPUs and their memory, all in one zone.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: two-gpus-and-a-nic
spec:
  spec:
    devices:
      requests:
        - name: gpus
          exactly:
            deviceClassName: gpu.example.com
            count: 2
            selectors:
              - cel:
                  expression: device.capacity['gpu.example.com'].memory.compareTo(quantity('40Gi')) >= 0
        - name: nic
          exactly:
            deviceClassName: net.example.com
---
apiVersion: v1
kind: Pod
metadata:
  name: training
  annotations:
    scheduling.koordinator.sh/numa-topology-spec: '{"numaTopologyPolicy": "SingleNUMANode"}'
spec:
  schedulerName: moorage
  resourceClaims:
    - {name: devices, resourceClaimTemplateName: two-gpus-and-a-nic}
  containers:
    - name: main
      image: docker.io/library/busybox
      command: [sleep, infinity]
      resources:
        limits: {cpu: 8, memory: 16Gi}
        claims: [{name: devices}]
