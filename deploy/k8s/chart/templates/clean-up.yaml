{{- /* Enforcers leave their pins and rules in place when they stop, so an uninstall has to remove those first. */}}
{{- define "moorage.cleanUpHook" -}}
annotations:
  helm.sh/hook: pre-delete
  helm.sh/hook-weight: {{ quote . }}
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}

{{- if not .Values.shadow.enabled }}
{{- if and .Values.enforcer.enabled .Values.enforcer.cleanUp }}
{{- $name := printf "%s-clean-up" .Release.Name }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "moorage.metadata" (list . "clean-up") | nindent 2 }}
  {{- include "moorage.cleanUpHook" 0 | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "moorage.metadata" (list . "clean-up") | nindent 2 }}
  {{- include "moorage.cleanUpHook" 0 | nindent 2 }}
rules:
  - {apiGroups: [apps], resources: [daemonsets], verbs: [get, patch], resourceNames: [{{ .Release.Name }}-enforcer]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "moorage.metadata" (list . "clean-up") | nindent 2 }}
  {{- include "moorage.cleanUpHook" 0 | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, namespace: {{ .Release.Namespace | quote }}, name: {{ $name }}}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "moorage.metadata" (list . "clean-up") | nindent 2 }}
  {{- include "moorage.cleanUpHook" 1 | nindent 2 }}
spec:
  backoffLimit: 0
  template:
    metadata:
      labels:
        {{- include "moorage.selector" (list . "clean-up") | nindent 8 }}
    spec:
      serviceAccountName: {{ $name }}
      restartPolicy: Never
      {{- include "moorage.pod" . | nindent 6 }}
      containers:
        - name: clean-up-nodes
          {{- include "moorage.image" . | nindent 10 }}
          args: [clean-up-nodes, --namespace={{ .Release.Namespace }}, --release={{ .Release.Name }}, --helm-hook]
          resources: {requests: {cpu: 50m, memory: 96Mi}}
          terminationMessagePolicy: FallbackToLogsOnError
          {{- include "moorage.unprivileged" . | nindent 10 }}
{{- end }}
{{- end }}
