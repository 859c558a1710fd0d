{{/* Reading the config's views, as far as the proxy's rights depend on them. */}}

{{/* The config file takes one item in place of a list. */}}
{{- define "shardwatch.items" -}}
{{- ternary (list .) (. | default list) (kindIs "string" .) | toJson }}
{{- end }}

{{/*
As JSON: `leases`, the namespaces of the views' Leases, and `members`, those where members may run.
Among the latter, "*" stands for a pattern that no Role could cover.
*/}}
{{- define "shardwatch.namespaces" -}}
{{- $views := .Values.config.views | default dict }}
{{- $leases := list }}
{{- $members := .Values.memberNamespaces | default list }}
{{- range $name, $view := $views }}
  {{- $sharded := false }}
  {{- $electing := list }}
  {{- range until (len $views) }}
    {{- $ancestor := get $views $name | default dict }}
    {{- range include "shardwatch.items" $ancestor.leases | fromJsonArray }}
      {{- $electing = append $electing (dir .) }}
    {{- end }}
    {{- range $ancestor.resources }}
      {{- $sharded = or $sharded (ne ((. | default dict).shardBy | default "none") "none") }}
    {{- end }}
    {{- $name = $ancestor.extends | default "" }}
    {{- $sharded = or $sharded (has $name (list "by-uid" "by-namespace")) }}
  {{- end }}
  {{- $leases = concat $leases $electing }}
  {{- if $sharded }}
    {{- $members = concat $members $electing }}
    {{- range include "shardwatch.items" ($view | default dict).users | fromJsonArray }}
      {{- if hasPrefix "system:serviceaccount:" . }}
        {{- $namespace := index (splitList ":" .) 2 }}
        {{- $members = append $members (ternary "*" $namespace (contains "*" $namespace)) }}
      {{- end }}
    {{- end }}
  {{- end }}
{{- end }}
{{- dict "leases" ($leases | default list) "members" ($members | default list) | toJson }}
{{- end }}
