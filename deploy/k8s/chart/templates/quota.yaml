{{/*
GKE admits pods of the system's priority classes outside kube-system only where a quota covers them. This one limits
nothing. The setup job runs before Helm creates anything else, so it has a quota of its own, which goes with it.
*/}}
{{- define "moorage.quota" -}}
spec:
  hard: {pods: 1G}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-cluster-critical, system-node-critical]}
{{- end }}

{{- if and .Values.resourceQuota (not .Values.shadow.enabled) }}
apiVersion: v1
kind: ResourceQuota
metadata:
  {{- include "moorage.metadata" (list . "critical-pods") | nindent 2 }}
{{ include "moorage.quota" . }}
{{- end }}
