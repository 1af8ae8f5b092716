apiVersion: v2
name: moorage
description: A NUMA-aware Kubernetes scheduler whose every decision is in an event log
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.30.0-0"
