{{/*
NATS checks the subject of a message, but not the subject that its reply is sent to. So the two roles that are least
trusted have accounts of their own, where a reply that they misdirect meets no stream. docs/security.md has the rest.
*/}}
{{- define "moorage.accounts" -}}
{{- $info := "$JS.API.STREAM.INFO.MOORAGE" }}
{{- $pull := "$JS.API.CONSUMER.MSG.NEXT.MOORAGE.*" }}
{{- $take := "$JS.API.CONSUMER.MSG.NEXT.MOORAGE.binders" }}
{{- $queue := list "$JS.API.CONSUMER.CREATE.MOORAGE.binders" "$JS.API.CONSUMER.CREATE.MOORAGE.binders.>" "$JS.API.CONSUMER.DELETE.MOORAGE.binders" }}
{{- $binders := append $queue $take }}
{{- $queue = concat $queue (list "$JS.API.CONSUMER.DURABLE.CREATE.MOORAGE.binders" "$JS.API.CONSUMER.INFO.MOORAGE.binders") }}
{{- $open := list $info "$JS.API.STREAM.CREATE.MOORAGE" }}
{{- $read := list $info "$JS.API.STREAM.MSG.GET.MOORAGE" "$JS.API.CONSUMER.CREATE.MOORAGE.>" "$JS.API.CONSUMER.DELETE.MOORAGE.*" $pull }}
{{- $fetch := "$JS.API.DIRECT.GET.MOORAGE_NODES.moorage.v1.desired.*" }}
{{- $report := list "moorage.v1.report.*.*._._" $info $fetch }}

{{- $planner := concat $open $read $queue (list "moorage.v1.decision.*.*.*.*") }}
{{- range $name, $_ := include "moorage.planners" . | fromJson }}
{{- $planner = concat $planner (list (printf "moorage.v1.control.*._._.%s" $name) (printf "moorage.v1.checkpoint.*._._.%s" $name)) }}
{{- end }}
{{- $watcher := concat $open $read (list "moorage.v1.fact.*.*.*.*" "moorage.v1.control.*._._.watcher" "moorage.v1.checkpoint.*._._.watcher" "$JS.API.STREAM.UPDATE.MOORAGE" "$JS.API.STREAM.PURGE.MOORAGE") }}
{{- $allocator := concat $open $read (list "moorage.v1.outcome.claim-write-failed.*.*.*" "moorage.v1.control.*._._.allocator") }}
{{- $binder := concat $open $queue (list "moorage.v1.outcome.*.*.*.*" $take "$JS.API.STREAM.MSG.GET.MOORAGE" "$JS.ACK.MOORAGE.binders.>" "$JS.ACK.*.*.MOORAGE.binders.>") }}
{{- $registrar := concat $open $read (list "moorage.v1.desired.*" "moorage.v1.control.*._._.registrar" $fetch "$JS.API.STREAM.INFO.MOORAGE_NODES" "$JS.API.STREAM.CREATE.MOORAGE_NODES" "$JS.API.STREAM.UPDATE.MOORAGE_NODES" "$JS.API.STREAM.PURGE.MOORAGE_NODES") -}}

accounts {
  MOORAGE {
    jetstream: enabled
    users: [
      {{- include "moorage.login" (list . "watcher" $watcher $binders list) | nindent 6 }}
      {{- include "moorage.login" (list . "planner" $planner (list $take) list) | nindent 6 }}
      {{- include "moorage.login" (list . "allocator" $allocator $binders list) | nindent 6 }}
      {{- include "moorage.login" (list . "binder" $binder list list) | nindent 6 }}
      {{- include "moorage.login" (list . "registrar" $registrar $binders list) | nindent 6 }}
    ]
    imports: [
      {{- /* As a stream, each enforcer's subscription would show here, and a push consumer could be aimed at it. */}}
      {service: {account: MOORAGE_NODES, subject: "moorage.v1.desired.*"}}
    ]
    exports: [
      {service: {{ quote $info }}, accounts: [MOORAGE_NODES, MOORAGE_READERS]}
      {{- range without $report $info }}
      {service: {{ quote . }}, accounts: [MOORAGE_NODES]}
      {{- end }}
      {{- range without $read $info }}
      {service: {{ quote . }}, accounts: [MOORAGE_READERS]{{ if eq . $pull }}, response_type: stream{{ end }}}
      {{- end }}
    ]
  }
  MOORAGE_NODES {
    users: [
      {{- include "moorage.login" (list . "enforcer" (include "moorage.aside" $report | fromJsonArray) list (list "moorage.v1.desired.*")) | nindent 6 }}
    ]
    mappings: {"$JS.API.>": "JS.>"}
    exports: [
      {service: "moorage.v1.desired.*", accounts: [MOORAGE], response_threshold: "1s"}
    ]
    imports: [
      {{- include "moorage.imports" $report | trim | nindent 6 }}
    ]
  }
  MOORAGE_READERS {
    users: [
      {{- include "moorage.login" (list . "auditor" (include "moorage.aside" $read | fromJsonArray) (include "moorage.aside" $binders | fromJsonArray) list) | nindent 6 }}
    ]
    mappings: {"$JS.API.>": "JS.>"}
    imports: [
      {{- include "moorage.imports" $read | trim | nindent 6 }}
    ]
  }
}
{{- end }}

{{/* In an account without JetStream, NATS itself answers all of $JS.API with an error. So requests are mapped aside. */}}
{{- define "moorage.aside" -}}
{{ toJson . | replace "$JS.API." "JS." }}
{{- end }}

{{- define "moorage.imports" -}}
{{- range . }}
{service: {account: MOORAGE, subject: {{ quote . }}}{{ if hasPrefix "$JS" . }}, to: {{ replace "$JS.API." "JS." . | quote }}{{ end }}}
{{- end }}
{{- end }}

{{/* After the root: the role, what it may publish, the exceptions to that, and what it may hear beside its inbox. */}}
{{- define "moorage.login" -}}
{{- $user := include "moorage.user" (slice . 0 2) -}}
{
  user: {{ quote $user }}
  password: ${{ upper (index . 1) }}_PASSWORD
  permissions {
    subscribe: {allow: {{ prepend (index . 4) (printf "_INBOX.%s.>" $user) | toRawJson }}}
    publish {
      allow: [
        {{- range index . 2 | uniq }}
        {{ quote . }}
        {{- end }}
      ]
      {{- with index . 3 }}
      deny: {{ toRawJson . }}
      {{- end }}
    }
  }
}
{{- end }}
