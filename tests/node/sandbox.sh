#!/bin/bash
# The first process of new mount, pid, cgroup, ipc and uts namespaces: it makes them into a machine, and runs a script
# of this folder there. All of it ends with this process. The file or folder FROM is seen at TO, read-only.
# Usage: sandbox.sh ROOTFS STATE FROM TO SCRIPT ARGUMENTS...
set -eu
state=$2 root=$2/root
mkdir -p "$state"/{root,upper,work,var-lib}
mount -t overlay node -o "lowerdir=$1,upperdir=$state/upper,workdir=$state/work" "$root"
cd "$root"
mkdir shared old
if [ -d "$3" ]; then mkdir "./$4"; else touch "./$4"; fi
mount --bind -o ro "$3" "./$4"
cp "$(dirname "$0")/$5" run.sh
mount --bind "$state/shared" shared
mount --bind "$state/var-lib" var/lib # container snapshots cannot lie on an overlay
mount -t tmpfs run run
mount -t proc proc proc
mount -t sysfs -o ro sysfs sys

mount -t tmpfs dev dev
cp -a /dev/{null,zero,full,random,urandom,tty} dev
mknod -m 444 dev/kmsg c 1 11
mkdir dev/{pts,shm}
mount -t devpts -o newinstance,ptmxmode=666 devpts dev/pts
ln -s pts/ptmx dev/ptmx
ln -s /proc/self/fd dev/fd

mount -t tmpfs cgroups sys/fs/cgroup
for controllers in $(cut -d: -f2 /proc/self/cgroup); do
  mkdir "sys/fs/cgroup/${controllers#name=}"
  mount -t cgroup -o "${controllers/name=/none,name=}" cgroup "sys/fs/cgroup/${controllers#name=}"
done

# Only the network's sysctls belong to a namespace. Kubelet finds the others as it wants them, in plain files.
mount --bind proc/sys proc/sys
mount --bind proc/sys/net proc/sys/net
mount -o remount,bind,ro proc/sys
while read -r name value; do
  echo "$value" >"run/${name##*/}"
  mount --bind "run/${name##*/}" "proc/sys/$name"
done <<END
vm/overcommit_memory 1
vm/panic_on_oom 0
kernel/panic 10
kernel/panic_on_oops 1
kernel/keys/root_maxkeys 1000000
kernel/keys/root_maxbytes 25000000
END

pivot_root . old
cd /
hash -r
umount --lazy /old
mount --make-rshared /
shift 5
exec env -i HOME=/root PATH=/usr/sbin:/usr/bin tini -- bash /run.sh "$@"
