# Moorage on a lab cluster, one service a container. See docs/compose.md.
name: moorage

x-health: &health
  interval: 30s
  timeout: 10s
  start_period: 3m
  start_interval: 2s

x-container: &container
  image: moorage:local
  pull_policy: never
  restart: on-failure
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  healthcheck:
    <<: *health
    test: [CMD, python3, -m, moorage.runtime.telemetry.probe, "127.0.0.1:9464/readyz"]

x-environment: &environment
  MOORAGE_NATS: nats://nats:4222
  MOORAGE_METRICS: 0.0.0.0:9464

x-service: &service
  <<: *container
  environment:
    <<: *environment
    MOORAGE_KUBECONFIG: /credentials/kubeconfig
  volumes: ["credentials:/credentials:ro"]
  depends_on:
    nats: {condition: service_healthy}
    lab: {condition: service_healthy}

services:
  nats:
    <<: *container
    image: docker.io/library/nats:2.15-alpine
    pull_policy: missing
    user: "65532:65532"
    entrypoint: [nats-server, --jetstream, --store_dir, /var/lib/moorage, --http_port, "8222"]
    volumes: ["log:/var/lib/moorage"]
    ports: ["127.0.0.1:${NATS_PORT:-4222}:4222"]
    healthcheck:
      <<: *health
      test: [CMD, wget, -q, -O, "-", "http://127.0.0.1:8222/healthz"]
    depends_on:
      lab: {condition: service_started}

  lab:
    <<: *container
    image: moorage-lab:local
    build: {context: ../.., target: lab}
    pull_policy: build
    command:
      - lab
      - --listen=0.0.0.0:6443
      - --share=/credentials/kubeconfig=https://lab:6443
      - --share=/var/lib/moorage/host.kubeconfig=https://127.0.0.1:${KUBERNETES_PORT:-16443}
      - --real-node=container
      - --examples
    environment: *environment
    # A new volume takes its owner from the image's folder. NATS's image has no folder of user 65532, and this one has.
    volumes: ["cluster:/var/lib/moorage", "credentials:/credentials", "log:/log:ro"]
    ports: ["127.0.0.1:${KUBERNETES_PORT:-16443}:6443"]

  watcher:
    <<: *service
    build: {context: ../.., target: moorage}
    pull_policy: build
    command: [watcher]

  planner:
    <<: *service
    command: [planner]

  allocator:
    <<: *service
    command: [allocator]

  binder:
    <<: *service
    command: [binder]

  registrar:
    <<: *service
    command: [registrar]

  # It has a network namespace of its own and no mount of the host, so it can shape only its own eth0.
  enforcer:
    <<: *container
    command: [enforcer, --node=container, --no-pinning]
    environment: *environment
    user: "0:0"
    cap_add: [NET_ADMIN]
    depends_on:
      registrar: {condition: service_healthy}

  # Off loopback it needs a token. Without one from outside it makes one up, and prints the link.
  auditor:
    <<: *container
    entrypoint:
      - sh
      - -ec
      - |
        if [ -z "$$MOORAGE_DASHBOARD_TOKEN" ]; then
          export MOORAGE_DASHBOARD_TOKEN=$$(python3 -c 'import secrets; print(secrets.token_hex(16))')
          echo "The dashboard is at http://127.0.0.1:${DASHBOARD_PORT:-8470}/#token=$$MOORAGE_DASHBOARD_TOKEN"
        fi
        exec moorage "$$@"
      - sh
    command: [auditor, --dashboard=0.0.0.0:8470]
    environment:
      <<: *environment
      MOORAGE_DASHBOARD_TOKEN: ${MOORAGE_DASHBOARD_TOKEN:-}
    ports: ["127.0.0.1:${DASHBOARD_PORT:-8470}:8470"]
    depends_on:
      watcher: {condition: service_healthy}

volumes:
  cluster:
  credentials:
  log:
