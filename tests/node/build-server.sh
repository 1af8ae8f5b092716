#!/bin/bash
# Makes the root of a node as servers have it from the test node's: with systemd, crun, nftables and another containerd.
# Usage: build-server.sh ROOTFS CONTAINERD FOLDER
set -euo pipefail
root=$3
cp -a "$1" "$root"
cp /etc/resolv.conf /etc/hosts "$root/etc"
printf '#!/bin/sh\nexit 101\n' | install /dev/stdin "$root/usr/sbin/policy-rc.d"
unshare --mount --propagation private chroot "$root" sh -ec 'mount -t proc proc /proc; apt-get -qq update
  DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends systemd dbus crun nftables; apt-get clean'
cp "$2"/usr/bin/* "$root/usr/bin"

cat >"$root/etc/systemd/system/node.service" <<END
[Unit]
Wants=dbus.service
After=dbus.service
[Service]
ExecStart=/bin/bash /boot.sh
Delegate=yes
TasksMax=infinity
StandardOutput=tty
END
