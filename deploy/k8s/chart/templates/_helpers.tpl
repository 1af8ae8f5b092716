{{/* Helpers that take a list get the root context first. Those that return data do so as JSON. */}}

{{- define "moorage.selector" -}}
app.kubernetes.io/name: moorage
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* For an object of the release's namespace that is named after its component. */}}
{{- define "moorage.metadata" -}}
name: {{ (first .).Release.Name }}-{{ last . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "moorage.selector" . | nindent 2 }}
{{- end }}

{{- define "moorage.image" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{- define "moorage.schedulerNames" -}}
{{ .Values.config.schedulerNames | default (list "moorage") | toJson }}
{{- end }}

{{/* Each planner's name, as a component, a writer and in its Lease, with its pool. */}}
{{- define "moorage.planners" -}}
{{- $planners := dict "planner" "default" }}
{{- range (.Values.config.pools | default dict).names }}
{{- $_ := set $planners (printf "planner-%s" .) . }}
{{- end }}
{{- toJson $planners }}
{{- end }}

{{- define "moorage.loginSecret" -}}
{{ (get (first .).Values.nats.logins (last .)).existingSecret | default (printf "%s-nats-%s" (first .).Release.Name (last .)) }}
{{- end }}

{{- define "moorage.user" -}}
{{ (get (first .).Values.nats.logins (last .)).user | default (last .) }}
{{- end }}

{{- define "moorage.tlsSecret" -}}
{{ .Values.nats.existingTlsSecret | default (printf "%s-nats-tls" .Release.Name) }}
{{- end }}

{{- define "moorage.tokenSecret" -}}
{{ .Values.auditor.existingSecret | default (printf "%s-dashboard" .Release.Name) }}
{{- end }}

{{- define "moorage.natsHost" -}}
{{ .Release.Name }}-nats.{{ .Release.Namespace }}.svc
{{- end }}

{{- define "moorage.peersHost" -}}
{{ .Release.Name }}-nats-peers.{{ .Release.Namespace }}.svc
{{- end }}

{{/* Each server by name, so that a client can leave one that is cut off from the others. */}}
{{- define "moorage.natsUrl" -}}
{{- range $number := until (int .Values.nats.replicas) }}
{{- if $number }},{{ end }}tls://{{ $.Release.Name }}-nats-{{ $number }}.{{ include "moorage.peersHost" $ }}:4222
{{- end }}
{{- end }}

{{/* A role's variables: the chart's own (the third argument), under the user's. */}}
{{- define "moorage.env" -}}
{{- $ := index . 0 }}
{{- $role := index . 1 }}
{{- $env := dict "MOORAGE_NATS" ($.Values.nats.url | default (include "moorage.natsUrl" $)) }}
{{- $_ := set $env "MOORAGE_NATS_USER" (include "moorage.user" (list $ $role)) }}
{{- $_ = set $env "MOORAGE_NATS_PASSWORD_FILE" "/etc/moorage/nats/password" }}
{{- if not $.Values.nats.publicCA }}
{{- $_ = set $env "MOORAGE_NATS_CA" "/etc/moorage/nats/ca.crt" }}
{{- end }}
{{- range $more := list (index . 2) $.Values.env (get $.Values $role).env }}
{{- range $name, $value := $more }}
{{- $_ = set $env $name $value }}
{{- end }}
{{- end }}
{{- range $name, $value := $env }}
- {name: {{ quote $name }}, value: {{ kindIs "string" $value | ternary $value (toJson $value) | quote }}}
{{- end }}
{{- end }}

{{- define "moorage.loginVolume" -}}
- name: login
  secret: {secretName: {{ include "moorage.loginSecret" . | quote }}, defaultMode: 0440}
{{- end }}

{{- define "moorage.probes" -}}
startupProbe: {httpGet: {path: /livez, port: metrics}, periodSeconds: 2, failureThreshold: 90}
livenessProbe: {httpGet: {path: /livez, port: metrics}, periodSeconds: 10, timeoutSeconds: 5}
readinessProbe: {httpGet: {path: /readyz, port: metrics}, periodSeconds: 5, timeoutSeconds: 5}
{{- end }}

{{/* For every pod but an enforcer's. */}}
{{- define "moorage.pod" -}}
schedulerName: {{ .Values.ownScheduler | quote }}
priorityClassName: {{ .Values.priorityClassName | quote }}
nodeSelector: {{ merge (dict) .Values.nodeSelector (dict "kubernetes.io/os" "linux") | toJson }}
{{- with .Values.tolerations }}
tolerations: {{ toJson . }}
{{- end }}
{{- with .Values.imagePullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "moorage.unprivileged" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{- define "moorage.apart" -}}
affinity:
  podAntiAffinity:
    preferredDuringSchedulingIgnoredDuringExecution:
      - weight: 100
        podAffinityTerm:
          topologyKey: kubernetes.io/hostname
          labelSelector:
            matchLabels:
              {{- include "moorage.selector" . | nindent 14 }}
{{- end }}

{{- define "moorage.budget" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "moorage.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "moorage.selector" . | nindent 6 }}
{{- end }}

{{- define "moorage.sloConfigRule" -}}
{{ toJson (dict "apiGroups" (list "") "resources" (list "configmaps") "resourceNames" (list .Values.sloConfig.name) "verbs" (list "list" "watch")) }}
{{- end }}
