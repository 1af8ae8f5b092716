{{- define "moorage.natsConfig" -}}
server_name: $POD_NAME
listen: $CLIENT_ADDRESS
http: $MONITOR_ADDRESS
{{- /* Left to itself, NATS takes three quarters of what is free at each start, however much it holds by then. */}}
jetstream {store_dir: "/var/lib/nats", max_file_store: {{ .Values.nats.storage.size }}}
tls {
  cert_file: "/etc/nats/tls/tls.crt"
  key_file: "/etc/nats/tls/tls.key"
  timeout: 5
}
{{- if gt (int .Values.nats.replicas) 1 }}
cluster {
  name: {{ .Release.Name | quote }}
  listen: $ROUTE_ADDRESS
  no_advertise: true
  routes: [
    {{- range until (int .Values.nats.replicas) }}
    "nats://{{ $.Release.Name }}-nats-{{ . }}.{{ include "moorage.peersHost" $ }}:6222"
    {{- end }}
  ]
  tls {
    cert_file: "/etc/nats/tls/tls.crt"
    key_file: "/etc/nats/tls/tls.key"
    ca_file: "/etc/nats/tls/ca.crt"
    verify_cert_and_check_known_urls: true
    timeout: 5
  }
}
{{- end }}
include "accounts.conf"
{{- end }}

{{- if not .Values.shadow.enabled }}
{{- if not .Values.nats.url }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "moorage.metadata" (list . "nats") | nindent 2 }}
data:
  nats.conf: |
    {{- include "moorage.natsConfig" . | nindent 4 }}
  accounts.conf: |
    {{- include "moorage.accounts" . | nindent 4 }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "moorage.metadata" (list . "nats") | nindent 2 }}
spec:
  selector:
    {{- include "moorage.selector" (list . "nats") | nindent 4 }}
  ports:
    - {name: client, port: 4222, targetPort: client}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "moorage.metadata" (list . "nats-peers") | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "moorage.selector" (list . "nats") | nindent 4 }}
  ports:
    - {name: routes, port: 6222, targetPort: routes}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "moorage.metadata" (list . "nats") | nindent 2 }}
spec:
  replicas: {{ .Values.nats.replicas }}
  serviceName: {{ .Release.Name }}-nats-peers
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      {{- include "moorage.selector" (list . "nats") | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "moorage.selector" (list . "nats") | nindent 8 }}
      annotations:
        moorage.io/config-hash: {{ print (include "moorage.natsConfig" .) (include "moorage.accounts" .) | sha256sum | quote }}
    spec:
      serviceAccountName: {{ .Release.Name }}-nats
      {{- include "moorage.pod" . | nindent 6 }}
      {{- include "moorage.apart" (list . "nats") | nindent 6 }}
      containers:
        - name: nats
          image: {{ .Values.nats.image | quote }}
          args: [--config, /etc/nats/config/nats.conf]
          env:
            - {name: NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            {{- /* NATS parses a variable as it parses its file, so each gets quotes around it. */}}
            - {name: POD_NAME, value: "'$(NAME)'"}
            - {name: CLIENT_ADDRESS, value: "':4222'"}
            - {name: ROUTE_ADDRESS, value: "':6222'"}
            - {name: MONITOR_ADDRESS, value: "':8222'"}
            {{- range $role, $_ := .Values.nats.logins }}
            - name: {{ upper $role }}_SECRET
              valueFrom: {secretKeyRef: {name: {{ include "moorage.loginSecret" (list $ $role) | quote }}, key: password}}
            - {name: {{ upper $role }}_PASSWORD, value: "'$({{ upper $role }}_SECRET)'"}
            {{- end }}
          ports:
            - {name: client, containerPort: 4222}
            - {name: routes, containerPort: 6222}
            - {name: monitor, containerPort: 8222}
          resources: {{ toJson .Values.nats.resources }}
          startupProbe: {httpGet: {path: /healthz, port: monitor}, periodSeconds: 5, timeoutSeconds: 5, failureThreshold: 180}
          {{- /* Only the full check fails after a write error, which only a restart mends. In a cluster it also fails without a quorum. */}}
          livenessProbe: {httpGet: {path: "/healthz{{ if gt (int .Values.nats.replicas) 1 }}?js-enabled-only=true{{ end }}", port: monitor}, periodSeconds: 30, timeoutSeconds: 5}
          readinessProbe: {httpGet: {path: "/healthz?js-server-only=true", port: monitor}, periodSeconds: 5, timeoutSeconds: 5}
          {{- include "moorage.unprivileged" . | nindent 10 }}
          volumeMounts:
            - {name: config, mountPath: /etc/nats/config, readOnly: true}
            - {name: tls, mountPath: /etc/nats/tls, readOnly: true}
            - {name: log, mountPath: /var/lib/nats}
      volumes:
        - name: config
          configMap: {name: {{ .Release.Name }}-nats}
        - name: tls
          secret: {secretName: {{ include "moorage.tlsSecret" . | quote }}, defaultMode: 0440}
  volumeClaimTemplates:
    - metadata: {name: log}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.nats.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources: {requests: {storage: {{ .Values.nats.storage.size | quote }}}}
---
{{ include "moorage.budget" (list . "nats") }}
{{- end }}
{{- end }}
