{{- if not .Values.shadow.enabled }}
{{- range $role := list "watcher" "planner" "allocator" "binder" "registrar" "auditor" "enforcer" "nats" }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "moorage.metadata" (list $ $role) | nindent 2 }}
automountServiceAccountToken: {{ not (has $role (list "auditor" "enforcer" "nats")) }}
{{- end }}

{{- /* The ConfigMap's namespace and those of other schedulers' Leases need not exist, so no Role can be put there. */}}
{{- $rules := .Files.Get "files/permissions.yaml" | fromYaml }}
{{- $sloConfig := include "moorage.sloConfigRule" . | fromJson }}
{{- $_ := set $rules "watcher" (append $rules.watcher $sloConfig) }}
{{- $rivals := list "kube-scheduler" "koord-scheduler" "volcano" }}
{{- range $leases := .Values.config.schedulerLeases }}
{{- range $leases }}
{{- $rivals = append $rivals (base .) }}
{{- end }}
{{- end }}
{{- $rivalsLeases := dict "apiGroups" (list "coordination.k8s.io") "resources" (list "leases") "resourceNames" (uniq $rivals) "verbs" (list "get") }}
{{- $_ = set $rules "planner" (append $rules.planner $rivalsLeases) }}

{{- range $role, $own := $rules }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $.Release.Name }}-{{ $role }}
  labels:
    {{- include "moorage.selector" (list $ $role) | nindent 4 }}
rules:
  {{- range $own }}
  - {{ toJson . }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $.Release.Name }}-{{ $role }}
  labels:
    {{- include "moorage.selector" (list $ $role) | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $.Release.Name }}-{{ $role }}}
subjects:
  - {kind: ServiceAccount, namespace: {{ $.Release.Namespace | quote }}, name: {{ $.Release.Name }}-{{ $role }}}
{{- end }}

{{- range $role := list "watcher" "planner" "allocator" "registrar" }}
{{- $names := ternary (include "moorage.planners" $ | fromJson | keys | sortAlpha) (list $role) (eq $role "planner") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $.Release.Name }}-{{ $role }}-lease
  namespace: {{ $.Values.leaseNamespace | quote }}
  labels:
    {{- include "moorage.selector" (list $ $role) | nindent 4 }}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, update], resourceNames: [moorage-{{ join ", moorage-" $names }}]}
  {{- if ne $role "watcher" }}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get], resourceNames: [moorage-watcher]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $.Release.Name }}-{{ $role }}-lease
  namespace: {{ $.Values.leaseNamespace | quote }}
  labels:
    {{- include "moorage.selector" (list $ $role) | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $.Release.Name }}-{{ $role }}-lease}
subjects:
  - {kind: ServiceAccount, namespace: {{ $.Release.Namespace | quote }}, name: {{ $.Release.Name }}-{{ $role }}}
{{- end }}
{{- end }}
