#!/bin/sh
# The tests that need root check Moorage's work with the system's own tools. Without root they skip.
set -eu
[ "$(id -u)" = 0 ] || exit 0

missing=
command -v tc >/dev/null || missing="$missing iproute2"
command -v nft >/dev/null || missing="$missing nftables"
[ -n "$missing" ] && command -v apt-get >/dev/null || exit 0

echo "Installing$missing"
apt-get -qq update
# shellcheck disable=SC2086
DEBIAN_FRONTEND=noninteractive apt-get -qq install --yes --no-install-recommends $missing >/dev/null
