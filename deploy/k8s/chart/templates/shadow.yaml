{{- /* Shadow mode is one pod that may only read. Its log is its own, on the pod's loopback. */}}
{{- if .Values.shadow.enabled }}
{{- $own := .Values.shadow }}
{{- $name := printf "%s-shadow" .Release.Name }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "moorage.metadata" (list . "shadow") | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels:
    {{- include "moorage.selector" (list . "shadow") | nindent 4 }}
rules:
  {{- range (.Files.Get "files/permissions.yaml" | fromYaml).watcher }}
  - {{ toJson . }}
  {{- end }}
  - {{ include "moorage.sloConfigRule" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "moorage.selector" (list . "shadow") | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, namespace: {{ .Release.Namespace | quote }}, name: {{ $name }}}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "moorage.metadata" (list . "shadow") | nindent 2 }}
data:
  moorage.yaml: |
    {{- toYaml .Values.config | nindent 4 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "moorage.metadata" (list . "shadow") | nindent 2 }}
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels:
      {{- include "moorage.selector" (list . "shadow") | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "moorage.selector" (list . "shadow") | nindent 8 }}
      annotations:
        checksum/config: {{ toYaml .Values.config | sha256sum }}
    spec:
      serviceAccountName: {{ $name }}
      {{- /* It must never preempt one of the pods that it looks at. */}}
      {{- include "moorage.pod" (dict "Values" (set (deepCopy .Values) "priorityClassName" "")) | nindent 6 }}
      containers:
        - name: shadow
          {{- include "moorage.image" . | nindent 10 }}
          args: [run, --shadow]
          env:
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            {{- $env := dict "MOORAGE_NATS" "nats://127.0.0.1:4222" "MOORAGE_METRICS" "[$(POD_IP)]:9464" }}
            {{- $_ := merge $env (dict "MOORAGE_CONFIG" "/etc/moorage/config/moorage.yaml" "MOORAGE_DASHBOARD" "127.0.0.1:8470") }}
            {{- $_ = merge $env (dict "MOORAGE_CONFIG_NAMESPACE" .Values.sloConfig.namespace "MOORAGE_SLO_CONFIG_NAME" .Values.sloConfig.name) }}
            {{- range $name, $value := mergeOverwrite $env .Values.env $own.env }}
            - {name: {{ quote $name }}, value: {{ kindIs "string" $value | ternary $value (toJson $value) | quote }}}
            {{- end }}
          ports:
            - {name: metrics, containerPort: 9464}
          resources: {{ toJson $own.resources }}
          {{- include "moorage.probes" . | nindent 10 }}
          {{- include "moorage.unprivileged" . | nindent 10 }}
          volumeMounts:
            - {name: config, mountPath: /etc/moorage/config, readOnly: true}
        - name: nats
          image: {{ .Values.nats.image | quote }}
          args: [--addr, 127.0.0.1, --jetstream, --store_dir, /var/lib/nats]
          resources: {{ toJson .Values.nats.resources }}
          {{- include "moorage.unprivileged" . | nindent 10 }}
          volumeMounts:
            - {name: log, mountPath: /var/lib/nats}
      volumes:
        - name: config
          configMap: {name: {{ $name }}}
        - name: log
          emptyDir: {sizeLimit: {{ .Values.nats.storage.size }}}
{{- end }}
