# Every key of release 0.1.0, with other values than the defaults where it allows them.
$schema: https://example.com/moorage.schema.json
schedulerNames: [moorage, volcano]
schedulerLeases:
  volcano: [batch/volcano]
plugins:
  gates: {enabled: true, weight: 0}
  pool: {enabled: true, weight: 0}
  node-affinity: {enabled: true, weight: 4}
  validity: {enabled: true, weight: 0}
  cordon: {enabled: true, weight: 0}
  taints: {enabled: true, weight: 5}
  image-locality: {enabled: false, weight: 6}
  host-ports: {enabled: true, weight: 0}
  resources: {enabled: true, weight: 7}
  volumes: {enabled: true, weight: 0}
  attachments: {enabled: true, weight: 0}
  spread: {enabled: true, weight: 8}
  pod-affinity: {enabled: true, weight: 9}
  numa: {enabled: true, weight: 10}
  shared-pool: {enabled: true, weight: 0}
  packing: {enabled: true, weight: 11}
  devices: {enabled: true, weight: 100}
strategies:
  node: LeastFragmented
  numa: DistributeEvenly
zoneAttributes: [example.com/zone, numa]
timeouts:
  attach: 12h
  gang: 3m
  reissue: 500ms
  starvation: never
preemption: false
evictionsPerMinute: 42
pools:
  label: example.com/pool
  names: [gpu, batch]
volcanoQueues: [research]
waivers: [volcano-queues, elastic-quotas, reservations, device-sharing, device-hints, network-topology, sub-groups]
