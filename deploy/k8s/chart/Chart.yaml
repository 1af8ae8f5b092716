apiVersion: v2
name: moorage
description: A NUMA-aware Kubernetes scheduler whose every decision is in an event log
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
