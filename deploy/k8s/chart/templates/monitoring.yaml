{{- if not .Values.shadow.enabled }}
{{- if .Values.monitoring.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "moorage.metadata" (list . "metrics") | nindent 2 }}
    {{- range $key, $value := .Values.monitoring.labels }}
    {{ $key }}: {{ quote $value }}
    {{- end }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: moorage, app.kubernetes.io/instance: {{ quote .Release.Name }}}
  podMetricsEndpoints:
    - port: metrics
{{- end }}
{{- if .Values.monitoring.prometheusRule }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "moorage.metadata" (list . "alerts") | nindent 2 }}
    {{- range $key, $value := .Values.monitoring.labels }}
    {{ $key }}: {{ quote $value }}
    {{- end }}
spec:
  {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.grafanaDashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "moorage.metadata" (list . "grafana-dashboard") | nindent 2 }}
    grafana_dashboard: "1"
data:
  moorage.json: {{ .Files.Get "files/grafana-dashboard.json" | quote }}
{{- end }}
{{- end }}
