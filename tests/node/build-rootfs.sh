#!/bin/bash
# Builds a small Debian 13 with containerd, which has NRI and CDI, and a busybox image. Usage: build-rootfs.sh FOLDER
set -euo pipefail
root=$1
packages=containerd,runc,containernetworking-plugins,busybox-static,iproute2,tini,kmod
unshare --mount --propagation private debootstrap --variant=minbase --include=$packages trixie "$root"
rm -rf "$root"/var/cache/apt/archives/*.deb

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$work"/files/{bin,tmp}
cp "$root/usr/bin/busybox" "$work/files/bin"
for applet in $("$root/usr/bin/busybox" --list | grep -vx busybox); do ln -s busybox "$work/files/bin/$applet"; done
tar -C "$work/files" -cf "$work/layer.tar" .
cat >"$work/config.json" <<END
{"architecture": "amd64", "os": "linux",
 "config": {"Env": ["PATH=/bin"], "Cmd": ["sh", "-c", "trap exit TERM INT; sleep 1000000 & wait"]},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$(sha256sum <"$work/layer.tar" | cut -d' ' -f1)"]}}
END
echo '[{"Config": "config.json", "RepoTags": ["localhost/busybox:1"], "Layers": ["layer.tar"]}]' >"$work/manifest.json"
tar -C "$work" -cf "$root/busybox.tar" manifest.json config.json layer.tar
