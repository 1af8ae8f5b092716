# yaml-language-server: $schema=../../deploy/config.schema.json
#
# A batch cluster that has moved from Volcano: moorage run --config examples/config/moorage.yaml
# Every key is optional; docs/configuration.md has them all.

# Refused while Volcano's scheduler still holds its Lease.
schedulerNames: [moorage, volcano]

# Jobs in these queues are placed, although the queues' limits are not enforced.
volcanoQueues: [research, training]

# Pack, so that whole nodes stay free for large jobs.
strategies:
  node: MostAllocated
plugins:
  resources: {weight: 5}

timeouts:
  gang: 5m
  starvation: 2m

# Place a gang even if it asks to stay under one switch.
waivers: [network-topology]
