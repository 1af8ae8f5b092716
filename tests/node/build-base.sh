#!/bin/bash
# Builds FOLDER/base.tar, a Debian 13 with Python, which stands in for the Dockerfile's base. Usage: build-base.sh FOLDER
set -euo pipefail
mkdir -p "$1"
unshare --mount --propagation private debootstrap --variant=minbase --include=python3,python3-venv trixie "$1/root"
tar -C "$1/root" --exclude='./var/cache/apt/*' --exclude='./var/lib/apt/lists/*' --exclude='./dev/*' -cf "$1/base.tar" .
rm -rf --one-file-system "$1/root"
