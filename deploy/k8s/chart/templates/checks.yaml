{{- /* Refuses what cannot work and a schema cannot say. It renders nothing. */}}
{{- if and (not .Values.shadow.enabled) (has .Values.ownScheduler (include "moorage.schedulerNames" . | fromJsonArray)) }}
{{- fail (printf "config.schedulerNames has %s, which is also ownScheduler: Moorage's own pods would wait for Moorage, and could never start. Set ownScheduler to a scheduler that keeps running, such as a second profile of kube-scheduler" .Values.ownScheduler) }}
{{- end }}

{{- /* These would get round the check above, or give a planner another pool than its rights are for. */}}
{{- range $name := list "MOORAGE_SCHEDULER_NAME" "MOORAGE_CONFIG" "MOORAGE_POOL" }}
{{- if or (hasKey $.Values.env $name) (hasKey $.Values.planner.env $name) }}
{{- fail (printf "env cannot set %s; use config" $name) }}
{{- end }}
{{- end }}

{{- if has "default" ((.Values.config.pools | default dict).names | default list) }}
{{- fail "config.pools.names cannot have default, which is the pool of all other nodes" }}
{{- end }}

{{- if gt (len .Release.Name) 22 }}
{{- fail "the release's name may have at most 22 characters, to leave room for a pool's name in a label" }}
{{- end }}

{{- $users := dict }}
{{- range $role, $login := .Values.nats.logins }}
{{- $user := include "moorage.user" (list $ $role) }}
{{- if and $.Values.nats.url (not $login.existingSecret) (or (ne $role "enforcer") $.Values.enforcer.enabled) }}
{{- fail (printf "nats.url is set, so nats.logins.%s.existingSecret must name a Secret with that server's password" $role) }}
{{- end }}
{{- if and (not $.Values.nats.url) (hasKey $users $user) }}
{{- fail (printf "nats.logins: %s and %s have the same user, %s" (get $users $user) $role $user) }}
{{- end }}
{{- $_ := set $users $user $role }}
{{- end }}

{{- if not .Values.nats.url }}
{{- if .Values.nats.publicCA }}
{{- fail "nats.publicCA needs nats.url: no public authority vouches for the chart's own servers" }}
{{- end }}
{{- if gt (int .Values.nats.logReplicas) (int .Values.nats.replicas) }}
{{- fail "nats.logReplicas cannot be more than nats.replicas" }}
{{- end }}
{{- end }}
