# Two pods name one claim, so they share its GPU and its node.
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  name: shared-gpu
spec:
  devices:
    requests:
      - name: gpu
        exactly:
          deviceClassName: gpu.example.com
---
apiVersion: v1
kind: Pod
metadata:
  name: notebook-1
spec:
  schedulerName: moorage
  resourceClaims:
    - {name: devices, resourceClaimName: shared-gpu}
  containers:
    - name: main
      image: docker.io/library/busybox
      command: [sleep, infinity]
      resources:
        claims: [{name: devices}]
---
apiVersion: v1
kind: Pod
metadata:
  name: notebook-2
spec:
  schedulerName: moorage
  resourceClaims:
    - {name: devices, resourceClaimName: shared-gpu}
  containers:
    - name: main
      image: docker.io/library/busybox
      command: [sleep, infinity]
      resources:
        claims: [{name: devices}]
