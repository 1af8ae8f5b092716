{{- if not .Values.shadow.enabled }}
{{- /* Ingress only: where the API server, DNS and a trace collector are differs from cluster to cluster. */}}
{{- if .Values.networkPolicy.enabled }}
{{- $own := .Values.networkPolicy }}
{{- $ours := dict "app.kubernetes.io/name" "moorage" "app.kubernetes.io/instance" .Release.Name }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "moorage.metadata" (list . "services") | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{ toJson $ours }}
  policyTypes: [Ingress]
  {{- if or $own.metricsFrom $own.dashboardFrom }}
  ingress:
    {{- with $own.metricsFrom }}
    - ports: [{port: 9464}]
      from: {{ toJson . }}
    {{- end }}
    {{- with $own.dashboardFrom }}
    - ports: [{port: 8470}]
      from: {{ toJson . }}
    {{- end }}
  {{- end }}
{{- if not .Values.nats.url }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "moorage.metadata" (list . "nats") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "moorage.selector" (list . "nats") | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 6222}]
      from:
        - podSelector:
            matchLabels:
              {{- include "moorage.selector" (list . "nats") | nindent 14 }}
    {{- /* Enforcers use their nodes' addresses, which no pod selector matches. */}}
    - ports: [{port: 4222}]
      {{- if or $own.nodeCIDRs (not .Values.enforcer.enabled) }}
      from:
        - podSelector:
            matchLabels: {{ toJson $ours }}
        {{- range $own.nodeCIDRs }}
        - ipBlock: {cidr: {{ quote . }}}
        {{- end }}
      {{- end }}
{{- end }}
{{- end }}
{{- end }}
