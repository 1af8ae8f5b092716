#!/bin/sh
# Installs Chromium and what the tests that need root use. Without root they skip.
# Usage: install-test-programs.sh [guest]
set -eu
[ "$(id -u)" = 0 ] || exit 0

missing=
command -v tc >/dev/null || missing="$missing iproute2"
command -v nft >/dev/null || missing="$missing nftables"
command -v debootstrap >/dev/null || missing="$missing debootstrap"
command -v cc >/dev/null || missing="$missing gcc libc6-dev"
command -v chromium-headless-shell >/dev/null || command -v chromium >/dev/null || missing="$missing chromium-headless-shell"
if [ "${1:-}" = guest ]; then
  command -v qemu-system-x86_64 >/dev/null || missing="$missing qemu-system-x86"
  command -v cpio >/dev/null || missing="$missing cpio"
fi
[ -n "$missing" ] && command -v apt-get >/dev/null || exit 0

echo "Installing$missing"
apt-get -qq update
# shellcheck disable=SC2086
DEBIAN_FRONTEND=noninteractive apt-get -qq install --yes --no-install-recommends $missing >/dev/null
