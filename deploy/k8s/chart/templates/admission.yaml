{{- if not .Values.shadow.enabled }}
{{- /* A test holds these tables to the parser's. */}}
{{- $numa := dict
  "numaTopologyPolicy" (list "None" "BestEffort" "Restricted" "SingleNUMANode")
  "singleNUMANodeExclusive" (list "Preferred" "Required")
  "numaAllocateStrategy" (list "MostAllocated" "LeastAllocated" "DistributeEvenly") }}
{{- $binding := list "Default" "FullPCPUs" "SpreadByPCPUs" "ConstrainedBurst" }}
{{- $cpus := dict
  "requiredCPUBindPolicy" $binding
  "preferredCPUBindPolicy" $binding
  "preferredCPUExclusivePolicy" (list "None" "PCPULevel" "NUMANodeLevel") }}
{{- $documents := dict
  "scheduling.koordinator.sh/numa-topology-spec" $numa
  "scheduling.koordinator.sh/resource-spec" (merge (dict) $cpus $numa) }}
{{- $volcano := list "none" "best-effort" "restricted" "single-numa-node" }}
{{- $classes := list "LSE" "LSR" "LS" "BE" "SYSTEM" }}
{{- $system := append .Values.admission.systemNamespaces .Release.Namespace | uniq }}

{{- /* CEL has no JSON parser. This takes every sound object, and looks no further into a value that is nested. */}}
{{- $text := `"([^"\\]|\\.)*"` }}
{{- $member := printf `\s*%s\s*:\s*(%s|[-+.0-9eE]+|true|false|null|[\[{].*[\]}])\s*` $text $text }}
{{- $object := printf `(?s)^\s*(null|\{(\s*|%s(,%s)*)\})?\s*$` $member $member }}

{{- if ne .Values.admission.mode "Disabled" }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ .Release.Name }}-pods
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [pods, pods/status, pods/binding, bindings, replicationcontrollers]}
      - {apiGroups: [apps], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [deployments, replicasets, statefulsets, daemonsets]}
      - {apiGroups: [batch], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [jobs, cronjobs]}
  matchConditions:
    - name: not-the-binder
      expression: request.userInfo.username != 'system:serviceaccount:{{ .Release.Namespace }}:{{ .Release.Name }}-binder'
  variables:
    {{- range $prefix, $of := dict "new" "object" "old" "oldObject" }}
    - name: {{ $prefix }}Pod
      expression: >-
        {{ $of }} == null ? dyn({}) :
        dyn({{ $of }}).?spec.?jobTemplate.?spec.?template.or(dyn({{ $of }}).?spec.?template).orValue(dyn({{ $of }}))
    - name: {{ $prefix }}Annotations
      expression: dyn(variables.{{ $prefix }}Pod.?metadata.?annotations.orValue({}))
    - name: {{ $prefix }}Labels
      expression: dyn(variables.{{ $prefix }}Pod.?metadata.?labels.orValue({}))
    {{- end }}
    - name: newClass
      expression: >-
        variables.newLabels[?'koordinator.sh/qosClass'] == variables.oldLabels[?'koordinator.sh/qosClass'] ? '' :
        string(variables.newLabels[?'koordinator.sh/qosClass'].orValue(''))
    - name: isOurs
      expression: variables.newPod.?spec.?schedulerName.orValue('') in {{ include "moorage.schedulerNames" . }}
    {{- /* Only what has changed is judged, so that an object which predates the policy can still be updated. */}}
    {{- range $number, $key := append (keys $documents | sortAlpha) "volcano.sh/numa-topology-policy" }}
    - name: text{{ $number }}
      expression: >-
        !variables.isOurs || variables.newAnnotations[?'{{ $key }}'] == variables.oldAnnotations[?'{{ $key }}'] ? '' :
        string(variables.newAnnotations[?'{{ $key }}'].orValue(''))
    {{- end }}
  validations:
    {{- range list "scheduling.koordinator.sh/resource-status" "scheduling.moorage.io/provisional" }}
    - expression: >-
        variables.newAnnotations[?'{{ . }}'] == variables.oldAnnotations[?'{{ . }}'] ||
        (request.kind.kind != 'Pod' && !('{{ . }}' in variables.newAnnotations)) ||
        authorizer.group('').resource('pods').subresource('binding').check('create').allowed()
      reason: Forbidden
      message: only a scheduler may set, change or remove the annotation {{ . }}
    {{- end }}
    - expression: variables.newClass != 'SYSTEM' || request.namespace in {{ toJson $system }}
      reason: Forbidden
      message: {{ printf "the label koordinator.sh/qosClass may be SYSTEM only in these namespaces: %s" (join ", " $system) | quote }}
    - expression: {{ printf "!variables.isOurs || variables.newClass in %s" (prepend $classes "" | toJson) | quote }}
      message: "the label koordinator.sh/qosClass must be one of: {{ join ", " $classes }}"
    {{- range $number, $key := keys $documents | sortAlpha }}
    {{- $it := printf "variables.text%d" $number }}
    - expression: >-
        {{ $it }} == '' || size({{ $it }}) > 4096 || {{ $it }}.matches(r'{{ $object }}')
      message: the annotation {{ $key }} must be a JSON object
    {{- range $field, $allowed := get $documents $key }}
    - expression: >-
        size({{ $it }}) > 4096 || !{{ $it }}.matches(r'^[^{\\]*\{[^{\\]*"{{ $field }}"\s*:[^{\\]*$') ||
        {{ $it }}.matches(r'"{{ $field }}"\s*:\s*(null|"(|{{ join "|" $allowed }})")')
      message: "{{ $field }} in the annotation {{ $key }} must be one of: {{ join ", " $allowed }}"
    {{- end }}
    {{- end }}
    - expression: variables.text{{ len $documents }} in {{ prepend $volcano "" | toJson }}
      message: "the annotation volcano.sh/numa-topology-policy must be one of: {{ join ", " $volcano }}"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ .Release.Name }}-claims
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [resource.k8s.io], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [resourceclaims, resourceclaimtemplates]}
  matchConditions:
    - name: not-the-allocator
      expression: request.userInfo.username != 'system:serviceaccount:{{ .Release.Namespace }}:{{ .Release.Name }}-allocator'
  variables:
    {{- range $prefix, $of := dict "new" "object" "old" "oldObject" }}
    - name: {{ $prefix }}Labels
      expression: >-
        {{ $of }} == null ? dyn({}) :
        dyn(dyn({{ $of }}).?spec.?metadata.or(dyn({{ $of }}).?metadata).?labels.orValue({}))
    {{- end }}
  validations:
    {{- range list "scheduling.moorage.io/allocation" "scheduling.moorage.io/fenced" }}
    - expression: >-
        variables.newLabels[?'{{ . }}'] == variables.oldLabels[?'{{ . }}'] ||
        authorizer.group('resource.k8s.io').resource('resourceclaims').subresource('status').check('patch').allowed()
      reason: Forbidden
      message: only a scheduler may set, change or remove the label {{ . }}
    {{- end }}
{{- range list "pods" "claims" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $.Release.Name }}-{{ . }}
spec:
  policyName: {{ $.Release.Name }}-{{ . }}
  validationActions: [{{ $.Values.admission.mode }}, Audit]
{{- end }}
{{- end }}
{{- end }}
