# Requests for 5,000 nodes and 150,000 pods: helm install ... --values values-large.yaml
# Each amount of memory is the measured peak in docs/performance.md, with at least a third to spare.
watcher:
  resources: {requests: {cpu: 500m, memory: 640Mi}}
planner:
  resources: {requests: {cpu: "1", memory: 896Mi}}
allocator:
  resources: {requests: {cpu: 200m, memory: 256Mi}}
binder:
  resources: {requests: {cpu: 500m, memory: 160Mi}}
registrar:
  resources: {requests: {cpu: 500m, memory: 768Mi}}
auditor:  # it works out a forecast in a second process, which needs as much as a planner
  resources: {requests: {cpu: 500m, memory: 1536Mi}}
nats:
  resources: {requests: {cpu: 500m, memory: 512Mi}}
