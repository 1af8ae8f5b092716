{{- if not .Values.shadow.enabled }}
{{- if .Values.enforcer.enabled }}
{{- $own := .Values.enforcer }}
{{- $readOnly := concat (list $own.kubeletDirectory) $own.extraHostPaths }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "moorage.metadata" (list . "enforcer") | nindent 2 }}
spec:
  updateStrategy:
    rollingUpdate: {maxUnavailable: {{ toJson $own.maxUnavailable }}}
  selector:
    matchLabels:
      {{- include "moorage.selector" (list . "enforcer") | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "moorage.selector" (list . "enforcer") | nindent 8 }}
        koordinator.sh/qosClass: SYSTEM  # so that no other class's flood or limit cuts it off from NATS
    spec:
      serviceAccountName: {{ .Release.Name }}-enforcer
      schedulerName: {{ .Values.ownScheduler | quote }}
      priorityClassName: {{ $own.priorityClassName | quote }}
      {{- with $own.runtimeClassName }}
      runtimeClassName: {{ quote . }}
      {{- end }}
      nodeSelector: {{ merge (dict) $own.nodeSelector (dict "kubernetes.io/os" "linux") | toJson }}
      tolerations: {{ toJson $own.tolerations }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
      enableServiceLinks: false
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      containers:
        - name: enforcer
          {{- include "moorage.image" . | nindent 10 }}
          args: [enforcer]
          env:
            - {name: MOORAGE_NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: HOST_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
            {{- $env := dict "MOORAGE_HOST_ROOT" "/host" "MOORAGE_METRICS" (printf "[$(HOST_IP)]:%d" (int $own.metricsPort)) }}
            {{- include "moorage.env" (list . "enforcer" $env) | trim | nindent 12 }}
          ports:
            - {name: metrics, containerPort: {{ $own.metricsPort }}}
          resources: {{ toJson $own.resources }}
          {{- include "moorage.probes" . | nindent 10 }}
          securityContext:
            runAsUser: 0
            runAsGroup: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL], add: [NET_ADMIN, BPF]}
            seccompProfile: {type: RuntimeDefault}
            {{- with $own.seLinuxOptions }}
            seLinuxOptions: {{ toJson . }}
            {{- end }}
          volumeMounts:
            - {name: login, mountPath: /etc/moorage/nats, readOnly: true}
            - {name: proc, mountPath: /host/proc, readOnly: true}
            - {name: sys, mountPath: /host/sys, readOnly: true}
            - {name: cgroups, mountPath: /host/sys/fs/cgroup}
            - {name: nri, mountPath: /host/run/nri}
            - {name: state, mountPath: /run/moorage}
            {{- range $number, $path := $readOnly }}
            {{- /* kubelet's comes first. A private copy of its mounts would keep pods' volumes busy after they end. */}}
            {{- $propagation := eq $number 0 | ternary "HostToContainer" "None" }}
            - {name: host-{{ $number }}, mountPath: {{ print "/host" $path | quote }}, readOnly: true, mountPropagation: {{ $propagation }}}
            {{- end }}
            {{- if $own.terway }}
            - {name: terway, mountPath: /var/lib/terway/qos}
            {{- end }}
      volumes:
        {{- include "moorage.loginVolume" (list . "enforcer") | nindent 8 }}
        - {name: proc, hostPath: {path: /proc}}
        - {name: sys, hostPath: {path: /sys}}
        - {name: cgroups, hostPath: {path: /sys/fs/cgroup}}
        - {name: nri, hostPath: {path: /run/nri, type: DirectoryOrCreate}}
        - {name: state, hostPath: {path: /run/moorage, type: DirectoryOrCreate}}
        {{- range $number, $path := $readOnly }}
        - {name: host-{{ $number }}, hostPath: {path: {{ quote $path }}, type: Directory}}
        {{- end }}
        {{- if $own.terway }}
        - {name: terway, hostPath: {path: /var/lib/terway/qos, type: DirectoryOrCreate}}
        {{- end }}
{{- end }}
{{- end }}
