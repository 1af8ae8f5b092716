{{- if not .Values.shadow.enabled }}
{{- $roles := dict "watcher" "watcher" "allocator" "allocator" "binder" "binder" "registrar" "registrar" "auditor" "auditor" }}
{{- $pools := include "moorage.planners" . | fromJson }}
{{- range $component, $_ := $pools }}
{{- $_ := set $roles $component "planner" }}
{{- end }}
{{- $copies := int .Values.nats.logReplicas | default (ternary (min 3 (int .Values.nats.replicas)) 1 (empty .Values.nats.url)) }}

{{- range $component, $role := $roles }}
{{- $own := get $.Values $role }}
{{- $env := dict "MOORAGE_METRICS" "[$(POD_IP)]:9464" }}
{{- if ne $role "auditor" }}
{{- $_ := set $env "MOORAGE_LOG_REPLICAS" $copies }}
{{- end }}
{{- if not (has $role (list "auditor" "binder")) }}
{{- $_ := set $env "MOORAGE_LEASE_NAMESPACE" $.Values.leaseNamespace }}
{{- end }}
{{- if eq $role "watcher" }}
{{- $_ := merge $env (dict "MOORAGE_CONFIG_NAMESPACE" $.Values.sloConfig.namespace "MOORAGE_SLO_CONFIG_NAME" $.Values.sloConfig.name) }}
{{- else if eq $role "planner" }}
{{- $_ := merge $env (dict "MOORAGE_CONFIG" "/etc/moorage/config/moorage.yaml" "MOORAGE_POOL" (get $pools $component)) }}
{{- else if eq $role "auditor" }}
{{- $_ := set $env "MOORAGE_DASHBOARD" "0.0.0.0:8470" }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "moorage.metadata" (list $ $component) | nindent 2 }}
spec:
  replicas: {{ $own.replicas }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      {{- include "moorage.selector" (list $ $component) | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "moorage.selector" (list $ $component) | nindent 8 }}
    spec:
      serviceAccountName: {{ $.Release.Name }}-{{ $role }}
      {{- include "moorage.pod" $ | nindent 6 }}
      {{- include "moorage.apart" (list $ $component) | nindent 6 }}
      containers:
        - name: {{ $role }}
          {{- include "moorage.image" $ | nindent 10 }}
          args: [{{ $role }}]
          env:
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            {{- include "moorage.env" (list $ $role $env) | trim | nindent 12 }}
            {{- if eq $role "auditor" }}
            - name: MOORAGE_DASHBOARD_TOKEN
              valueFrom: {secretKeyRef: {name: {{ include "moorage.tokenSecret" $ | quote }}, key: token}}
            {{- end }}
          ports:
            - {name: metrics, containerPort: 9464}
            {{- if eq $role "auditor" }}
            - {name: dashboard, containerPort: 8470}
            {{- end }}
          resources: {{ toJson $own.resources }}
          {{- include "moorage.probes" $ | nindent 10 }}
          {{- include "moorage.unprivileged" $ | nindent 10 }}
          volumeMounts:
            - {name: login, mountPath: /etc/moorage/nats, readOnly: true}
            {{- if eq $role "planner" }}
            - {name: config, mountPath: /etc/moorage/config, readOnly: true}
            {{- end }}
      volumes:
        {{- include "moorage.loginVolume" (list $ $role) | nindent 8 }}
        {{- if eq $role "planner" }}
        - name: config
          configMap: {name: {{ $.Release.Name }}-planner}
        {{- end }}
---
{{ include "moorage.budget" (list $ $component) }}
{{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "moorage.metadata" (list . "planner") | nindent 2 }}
data:
  moorage.yaml: |
    {{- toYaml .Values.config | nindent 4 }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "moorage.metadata" (list . "auditor") | nindent 2 }}
spec:
  selector:
    {{- include "moorage.selector" (list . "auditor") | nindent 4 }}
  ports:
    - {name: dashboard, port: 8470, targetPort: dashboard}
{{- end }}
