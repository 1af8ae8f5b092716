{{- /* Rendering makes no secret, so that it gives the same twice. This job does, and its rights go with it. */}}
{{- define "moorage.setupHook" -}}
annotations:
  helm.sh/hook: pre-install,pre-upgrade
  helm.sh/hook-weight: {{ quote . }}
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}

{{- if not .Values.shadow.enabled }}
{{- $name := printf "%s-setup" .Release.Name }}
{{- $flags := list }}
{{- $logins := list }}
{{- $secrets := list }}
{{- if not .Values.nats.url }}
{{- range $role, $login := .Values.nats.logins }}
{{- if not $login.existingSecret }}
{{- $logins = append $logins (include "moorage.loginSecret" (list $ $role)) }}
{{- $flags = append $flags (printf "--login-secret=%s" (last $logins)) }}
{{- end }}
{{- end }}
{{- if or $logins (not .Values.nats.existingTlsSecret) }}
{{- $secrets = append $logins (include "moorage.tlsSecret" .) }}
{{- $flags = append $flags (printf "--tls-secret=%s" (last $secrets)) }}
{{- end }}
{{- if not .Values.nats.existingTlsSecret }}
{{- range list (include "moorage.natsHost" .) (printf "*.%s" (include "moorage.peersHost" .)) "localhost" "127.0.0.1" }}
{{- $flags = append $flags (printf "--server-name=%s" .) }}
{{- end }}
{{- end }}
{{- end }}
{{- if not .Values.auditor.existingSecret }}
{{- $secrets = append $secrets (include "moorage.tokenSecret" .) }}
{{- $flags = append $flags (printf "--token-secret=%s" (last $secrets)) }}
{{- end }}

{{- $commands := dict }}
{{- if $flags }}
{{- $_ := set $commands "credentials" (prepend $flags (printf "--namespace=%s" .Release.Namespace)) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "moorage.metadata" (list . "setup") | nindent 2 }}
  {{- include "moorage.setupHook" 0 | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
  - {apiGroups: [""], resources: [secrets], verbs: [get], resourceNames: {{ toJson $secrets }}}
  {{- with $logins }}
  - {apiGroups: [""], resources: [secrets], verbs: [patch], resourceNames: {{ toJson . }}}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "moorage.metadata" (list . "setup") | nindent 2 }}
  {{- include "moorage.setupHook" 0 | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, namespace: {{ .Release.Namespace | quote }}, name: {{ $name }}}
{{- end }}

{{- if .Values.setup.crds }}
{{- $_ := set $commands "crds" list }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  {{- include "moorage.setupHook" 0 | nindent 2 }}
rules:
  - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  {{- include "moorage.setupHook" 0 | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, namespace: {{ .Release.Namespace | quote }}, name: {{ $name }}}
{{- end }}

{{- if $commands }}
{{- if .Values.resourceQuota }}
---
apiVersion: v1
kind: ResourceQuota
metadata:
  {{- include "moorage.metadata" (list . "setup") | nindent 2 }}
  {{- include "moorage.setupHook" 0 | nindent 2 }}
{{ include "moorage.quota" . }}
{{- end }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "moorage.metadata" (list . "setup") | nindent 2 }}
  {{- include "moorage.setupHook" 0 | nindent 2 }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "moorage.metadata" (list . "setup") | nindent 2 }}
  {{- include "moorage.setupHook" 1 | nindent 2 }}
spec:
  ttlSecondsAfterFinished: 300
  template:
    metadata:
      labels:
        {{- include "moorage.selector" (list . "setup") | nindent 8 }}
    spec:
      serviceAccountName: {{ $name }}
      restartPolicy: Never
      {{- include "moorage.pod" . | nindent 6 }}
      containers:
        {{- range $command, $own := $commands }}
        - name: {{ $command }}
          {{- include "moorage.image" $ | nindent 10 }}
          args:
            {{- prepend $own $command | toYaml | nindent 12 }}
          resources: {requests: {cpu: 50m, memory: 96Mi}}
          terminationMessagePolicy: FallbackToLogsOnError
          {{- include "moorage.unprivileged" $ | nindent 10 }}
        {{- end }}
{{- end }}
{{- end }}
