#!/bin/bash
# Builds a small Debian 13 with Docker and compose. Usage: build-engine.sh FOLDER
set -euo pipefail
packages=docker.io,docker-cli,docker-buildx,docker-compose,iptables,iproute2,tini
unshare --mount --propagation private debootstrap --variant=minbase --include=$packages trixie "$1"
rm -rf "$1"/var/cache/apt/archives/*.deb
