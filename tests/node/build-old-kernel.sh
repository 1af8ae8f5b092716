#!/bin/bash
# Makes a kernel and an initramfs for qemu, which runs the shared start.sh in a read-only share of this machine's root.
# Usage: build-old-kernel.sh ROOTFS FOLDER. FOLDER/package has the kernel's unpacked Debian package.
set -euo pipefail
out=$2 initramfs=$2/initramfs version=$(ls "$2/package/lib/modules")
kmod() { "$root"/usr/lib/*/ld-linux-x86-64.so.2 --library-path "$root"/usr/lib/x86_64-* --argv0 "$1" "$root/usr/bin/kmod" "${@:2}"; }
root=$1
modules="crc32c_generic virtio_pci 9pnet_virtio 9p veth bridge vxlan ifb sch_htb sch_tbf nft_fwd_netdev nft_socket
  nf_tables nft_chain_nat nft_masq nft_nat"
mkdir -p "$initramfs/host"
cp "$root/usr/bin/busybox" "$initramfs"
kmod depmod -b "$out/package" "$version"
{
  echo '#!/busybox sh'
  # shellcheck disable=SC2086
  kmod modprobe -d "$out/package" -S "$version" --show-depends -a $modules |
    awk '$1 == "insmod" && !seen[$2]++ {print $2}' | while read -r module; do
    cp "$module" "$initramfs"
    echo "/busybox insmod /$(basename "$module")"
  done
  cat <<'END'
/busybox mount -t 9p -o trans=virtio,ro,cache=loose host /host
for kind in proc:proc sysfs:sys cgroup2:sys/fs/cgroup devtmpfs:dev tmpfs:run; do /busybox mount -t ${kind%:*} none /host/${kind#*:}; done
/busybox mkdir /host/run/shared
/busybox mount -t 9p -o trans=virtio shared /host/run/shared
TMPDIR=/run PATH=/usr/sbin:/usr/bin /busybox chroot /host sh /run/shared/start.sh
/busybox poweroff -f
END
} >"$initramfs/init"
chmod +x "$initramfs/init"
(cd "$initramfs" && find . | cpio --create --format=newc --quiet) >"$out/initrd"
mv "$out"/package/boot/vmlinuz-* "$out/kernel"
rm -rf "$out/package" "$initramfs"
