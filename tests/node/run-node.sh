#!/bin/bash
# Runs containerd and kubelet, inside the sandbox or the guest. /shared has the kubeconfig, and gets the logs.
# Each is started again when it ends, so a test restarts one by killing it. Usage: run-node.sh NAME ADDRESS NRI_TIMEOUT
set -eu
if [ -d /run/systemd/system ]; then driver=systemd by_systemd=true; else driver=cgroupfs by_systemd=false; fi
mkdir -p /etc/containerd /etc/cni/net.d /run/cdi /var/lib/kubelet

cat >/etc/containerd/config.toml <<END
version = 2
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "localhost/busybox:1"
  restrict_oom_score_adj = true
  disable_apparmor = true
  enable_cdi = true
  cdi_spec_dirs = ["/run/cdi"]
  cni.bin_dir = "/usr/lib/cni"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes]
  runc = {runtime_type = "io.containerd.runc.v2", options = {SystemdCgroup = $by_systemd}}
  crun = {runtime_type = "io.containerd.runc.v2", options = {SystemdCgroup = $by_systemd, BinaryName = "crun"}}
[plugins."io.containerd.nri.v1.nri"]
  disable = false
  plugin_request_timeout = "$3"
END
cat >/etc/cni/net.d/10-pods.conflist <<END
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "cni0", "isDefaultGateway": true,
 "ipam": {"type": "host-local", "ranges": [[{"subnet": "10.244.1.0/24"}]]}}]}
END
cat - /shared/kubelet.yaml >/var/lib/kubelet/config.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
cgroupDriver: $driver
failSwapOn: false
resolvConf: ""
makeIPTablesUtilChains: false
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 50Mi}
END

keep() { while true; do "$@" >>"/shared/$1.log" 2>&1 || sleep 0.5; done; }
keep containerd &
until ctr --namespace k8s.io images import /busybox.tar >/dev/null 2>&1; do sleep 0.2; done
keep kubelet --config /var/lib/kubelet/config.yaml --kubeconfig /shared/kubeconfig --hostname-override "$1" --node-ip "$2"
