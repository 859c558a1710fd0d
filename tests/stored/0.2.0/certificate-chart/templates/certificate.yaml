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
