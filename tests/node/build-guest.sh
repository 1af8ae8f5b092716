#!/bin/bash
# Makes a kernel, an initramfs and a disk for qemu from the node's root. Usage: build-guest.sh ROOTFS KUBELET FOLDER
set -euo pipefail
out=$3 stage=$3/stage initramfs=$3/initramfs
mkdir -p "$initramfs"/{dev,disk}
cp -a "$1" "$stage"
cp /etc/resolv.conf /etc/hosts "$stage/etc"
chroot "$stage" sh -ec 'cd /tmp; apt-get -qq update
  apt-get -qq download $(apt-cache depends linux-image-amd64 | sed -n "s/.*Depends: //p" | head -1)
  dpkg -x linux-image-*.deb kernel; cp -a kernel/usr/lib/modules /usr/lib; depmod $(ls /usr/lib/modules)'
mv "$stage"/tmp/kernel/boot/vmlinuz-* "$out/kernel"
rm -rf "$stage"/tmp/* "$stage"/var/lib/apt/lists
echo '127.0.0.1 localhost' >"$stage/etc/hosts"
: >"$stage/etc/resolv.conf"
cp "$2" "$stage/usr/bin/kubelet"
mkdir "$stage"/{shared,host}

cp "$stage/usr/bin/busybox" "$initramfs"
{
  echo '#!/busybox sh'
  chroot "$stage" modprobe --set-version "$(ls "$stage/usr/lib/modules")" --show-depends -a virtio_blk crc32c_generic ext4 |
    awk '$1 == "insmod" && !seen[$2]++ {print $2}' | while read -r module; do
    xz -dc "$stage$module" >"$initramfs/$(basename "$module" .xz)"
    echo "/busybox insmod /$(basename "$module" .xz)"
  done
  echo '/busybox mount -t devtmpfs dev /dev; /busybox mount -t ext4 /dev/vda /disk; /busybox mount --move /dev /disk/dev'
  if [ -e "$stage/etc/systemd/system/node.service" ]; then
    echo 'exec /busybox switch_root /disk /usr/lib/systemd/systemd --unit=node.service'
  else
    echo 'exec /busybox switch_root /disk /usr/bin/tini -- /bin/bash /boot.sh'
  fi
} >"$initramfs/init"
chmod +x "$initramfs/init"
(cd "$initramfs" && find . | cpio --create --format=newc --quiet) >"$out/initrd"

cat >"$stage/boot.sh" <<'END'
export HOME=/root PATH=/usr/sbin:/usr/bin
if [ ! -d /run/systemd ]; then
  mkdir -p /dev/pts /dev/shm
  for kind in proc:/proc sysfs:/sys tmpfs:/run cgroup2:/sys/fs/cgroup devpts:/dev/pts; do mount -t ${kind%:*} none ${kind#*:}; done
  ln -s /proc/self/fd /dev/fd
fi
modprobe -a 9pnet_virtio 9p overlay virtio_net bridge veth
mount -t 9p -o trans=virtio shared /shared
mount -t 9p -o trans=virtio,ro,cache=loose host /host
mount --make-rshared /
ip link set lo up; ip link set eth0 up; ip address add 10.0.2.15/24 dev eth0
exec bash /shared/start.sh
END
mke2fs -q -t ext4 -d "$stage" "$out/disk" 5G
rm -rf "$stage" "$initramfs"
