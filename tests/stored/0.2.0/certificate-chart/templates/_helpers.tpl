{{/*
A Service's name starts with a letter, and has no dot and at most 63 characters, of which "-metrics"
takes 8. A name that must change to fit ends in a digest, so that two releases still differ.
*/}}
{{- define "shardwatch.name" -}}
{{- $name := ternary .Release.Name (printf "%s-shardwatch" .Release.Name) (contains "shardwatch" .Release.Name) }}
{{- if regexMatch "^[a-z][-a-z0-9]{0,54}$" $name }}
  {{- $name }}
{{- else }}
  {{- $stem := regexReplaceAll "^([0-9])" ($name | replace "." "-") "shardwatch-${1}" }}
  {{- printf "%s-%s" ($stem | trunc 46 | trimAll "-") (sha256sum $name | trunc 8) }}
{{- end }}
{{- end }}

{{/* For objects outside the release's namespace, where two releases must not collide. */}}
{{- define "shardwatch.globalName" -}}
{{ include "shardwatch.name" . }}:{{ .Release.Namespace }}
{{- end }}

{{- define "shardwatch.host" -}}
{{ include "shardwatch.name" . }}.{{ .Release.Namespace }}.svc
{{- end }}

{{- define "shardwatch.selector" -}}
app.kubernetes.io/name: shardwatch
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "shardwatch.labels" -}}
{{ include "shardwatch.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "shardwatch.metadata" -}}
name: {{ include "shardwatch.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels: {{- include "shardwatch.labels" . | nindent 2 }}
{{- end }}

{{- define "shardwatch.subjects" -}}
- kind: ServiceAccount
  name: {{ include "shardwatch.name" . }}
  namespace: {{ .Release.Namespace | quote }}
{{- end }}

{{- define "shardwatch.config" -}}
{{- if hasKey (.Values.config.cache | default dict) "allow" }}
{{- fail "set cachedResources in place of config.cache.allow: it grants the rights too" }}
{{- end }}
{{- $fixed := dict "apiVersion" "shardwatch/v1" "cache" (dict "allow" .Values.cachedResources) }}
{{- /* toYaml would write a large number as 1e+06. */}}
{{- mergeOverwrite (deepCopy .Values.config) $fixed | toPrettyJson }}
{{- end }}

{{/* The proxy sizes its cache by the container's memory limit, so there always is one. */}}
{{- define "shardwatch.resources" -}}
{{- $resources := deepCopy (.Values.resources | default dict) }}
{{- $limits := $resources.limits | default dict }}
{{- $request := ($resources.requests | default dict).memory }}
{{- if and $request (not $limits.memory) }}
  {{- $text := ternary $request (int64 $request | toString) (kindIs "string" $request) }}
  {{- $number := regexFind "^[0-9.]+" $text }}
  {{- $_ := set $limits "memory" (printf "%d%s" (mulf $number 4 | ceil | int64) (trimPrefix $number $text)) }}
  {{- $_ = set $resources "limits" $limits }}
{{- end }}
{{- toJson $resources }}
{{- end }}

{{- define "shardwatch.dnsNames" -}}
{{- $host := include "shardwatch.host" . }}
{{- concat (list $host (printf "%s.cluster.local" $host) "localhost") .Values.tls.extraNames | toJson }}
{{- end }}

{{/* The Secret's data: the installed one's, else made once for all templates of this render. */}}
{{- define "shardwatch.certificate" -}}
{{- if not .Values.madeCertificate }}
  {{- $data := (lookup "v1" "Secret" .Release.Namespace (include "shardwatch.name" .)).data }}
  {{- if not $data }}
    {{- $ca := genCA "shardwatch-ca" 3650 }}
    {{- $names := include "shardwatch.dnsNames" . | fromJsonArray }}
    {{- $pair := genSignedCert "shardwatch" (list "127.0.0.1") $names 3650 $ca }}
    {{- $data = dict "ca.crt" (b64enc $ca.Cert) "tls.crt" (b64enc $pair.Cert) "tls.key" (b64enc $pair.Key) }}
  {{- end }}
  {{- $_ := set .Values "madeCertificate" $data }}
{{- end }}
{{- toJson .Values.madeCertificate }}
{{- end }}
