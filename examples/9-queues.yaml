# Two teams share a department's one CPU. Vision borrows what speech leaves idle, and its third pod waits for quota.
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata:
  name: research
spec:
  capability: {cpu: 1}
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata:
  name: vision
spec:
  parent: research
  deserved: {cpu: 500m}
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata:
  name: speech
spec:
  parent: research
  deserved: {cpu: 500m}
---
apiVersion: v1
kind: Pod
metadata:
  name: vision-1
  annotations:
    scheduling.volcano.sh/queue-name: vision
spec:
  schedulerName: moorage
  containers:
    - name: main
      image: docker.io/library/busybox
      resources:
        requests: {cpu: 500m}
---
apiVersion: v1
kind: Pod
metadata:
  name: vision-2
  annotations:
    scheduling.volcano.sh/queue-name: vision
spec:
  schedulerName: moorage
  containers:
    - name: main
      image: docker.io/library/busybox
      resources:
        requests: {cpu: 500m}
---
apiVersion: v1
kind: Pod
metadata:
  name: vision-3
  annotations:
    scheduling.volcano.sh/queue-name: vision
spec:
  schedulerName: moorage
  containers:
    - name: main
      image: docker.io/library/busybox
      resources:
        requests: {cpu: 500m}
