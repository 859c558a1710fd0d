{{- if and .Values.tls.existingSecret .Values.tls.certManagerIssuer }}
{{- fail "set tls.existingSecret or tls.certManagerIssuer, not both" }}
{{- else if .Values.tls.certManagerIssuer }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {{- include "shardwatch.metadata" . | nindent 2 }}
spec:
  secretName: {{ include "shardwatch.name" . }}
  dnsNames: {{ include "shardwatch.dnsNames" . }}
  issuerRef: {{ toJson .Values.tls.certManagerIssuer }}
{{- else if not .Values.tls.existingSecret }}
apiVersion: v1
kind: Secret
metadata: {{- include "shardwatch.metadata" . | nindent 2 }}
type: kubernetes.io/tls
data: {{ include "shardwatch.certificate" . }}
{{- end }}
---
# What clients should trust. `shardwatch enable` finds it by its labels.
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "shardwatch.name" . }}-ca
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "shardwatch.labels" . | nindent 4 }}
    app.kubernetes.io/component: ca
data:
  {{- if or .Values.tls.existingSecret .Values.tls.certManagerIssuer }}
  ca.crt: {{ .Values.tls.caBundle | quote }}
  {{- else }}
  ca.crt: {{ get (include "shardwatch.certificate" . | fromJson) "ca.crt" | b64dec | quote }}
  {{- end }}
