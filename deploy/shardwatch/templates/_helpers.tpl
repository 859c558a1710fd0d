{{- define "shardwatch.name" -}}
{{- if contains "shardwatch" .Release.Name }}{{ .Release.Name }}{{ else }}{{ .Release.Name }}-shardwatch{{ end -}}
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
