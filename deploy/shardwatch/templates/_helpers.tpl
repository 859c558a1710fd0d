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

{{- define "shardwatch.flowSubjects" -}}
- kind: ServiceAccount
  serviceAccount: {name: {{ include "shardwatch.name" . }}, namespace: {{ .Release.Namespace | quote }}}
{{- end }}

{{/* RBAC decides what is cached, so `shardwatch enable` can add a type. "*" leaves Secrets out. */}}
{{- define "shardwatch.config" -}}
{{- if hasKey (.Values.config.cache | default dict) "allow" }}
{{- fail "set cachedResources in place of config.cache.allow: it grants the rights too" }}
{{- end }}
{{- $fixed := dict "apiVersion" "shardwatch/v1" "cache" (dict "allow" (append .Values.cachedResources "*")) }}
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

{{/* Not empty if the proxy makes and keeps its own certificate. */}}
{{- define "shardwatch.keepsCertificate" -}}
{{- if not (or .Values.tls.existingSecret .Values.tls.certManagerIssuer) }}true{{ end }}
{{- end }}

{{/* Empty with no cluster, and before the first start. The proxy then fills it in. */}}
{{- define "shardwatch.knownCa" -}}
{{- if include "shardwatch.keepsCertificate" . }}
  {{- lookup "v1" "Secret" .Release.Namespace (include "shardwatch.name" .) | dig "data" "ca.crt" "" | b64dec }}
{{- else }}
  {{- .Values.tls.caBundle }}
{{- end }}
{{- end }}

{{/* As JSON: NAMESPACE/NAME of each ConfigMap that the proxy puts its CA in. */}}
{{- define "shardwatch.caConfigMaps" -}}
{{- $name := include "shardwatch.name" . }}
{{- $all := list (printf "%s/%s-ca" .Release.Namespace $name) }}
{{- range .Values.kubeconfigs }}
  {{- $all = append $all (printf "%s/%s-%s-of-%d" (.namespace | default $.Release.Namespace) $name .view (int .shards)) }}
{{- end }}
{{- ternary list $all (empty (include "shardwatch.keepsCertificate" .)) | toJson }}
{{- end }}

{{- define "shardwatch.podSettings" -}}
# The Service's own variables would start with SHARDWATCH_, as the flags' do.
enableServiceLinks: false
imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
nodeSelector: {{ toJson .Values.nodeSelector }}
tolerations: {{ toJson .Values.tolerations }}
{{- $restricted := dict "runAsNonRoot" true "seccompProfile" (dict "type" "RuntimeDefault") }}
securityContext: {{ mergeOverwrite $restricted (.Values.podSecurityContext | default dict) | toJson }}
{{- end }}

{{- define "shardwatch.containerSettings" -}}
image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
imagePullPolicy: {{ .Values.image.pullPolicy }}
resources: {{ include "shardwatch.resources" . }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}
