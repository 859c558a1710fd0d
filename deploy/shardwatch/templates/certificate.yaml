{{- if and .Values.tls.existingSecret .Values.tls.certManagerIssuer }}
{{- fail "set tls.existingSecret or tls.certManagerIssuer, not both" }}
{{- else if .Values.tls.certManagerIssuer }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {{- include "shardwatch.metadata" . | nindent 2 }}
spec:
  secretName: {{ include "shardwatch.name" . }}
  dnsNames: {{ include "shardwatch.dnsNames" . }}
  privateKey: {algorithm: ECDSA, rotationPolicy: Always}
  issuerRef: {{ toJson .Values.tls.certManagerIssuer }}
{{- else if not .Values.tls.existingSecret }}
{{- $secret := lookup "v1" "Secret" .Release.Namespace (include "shardwatch.name" .) }}
{{- if eq (dig "metadata" "annotations" "meta.helm.sh/release-name" "" $secret) .Release.Name }}
# Up to 0.2.0 the chart made this Secret, so Helm would delete it if it were left out.
apiVersion: v1
kind: Secret
metadata: {{- include "shardwatch.metadata" . | nindent 2 }}
  annotations: {helm.sh/resource-policy: keep}
type: kubernetes.io/tls
data: {{ toJson $secret.data }}
{{- end }}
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
{{- with include "shardwatch.knownCa" . }}
data:
  ca.crt: {{ quote . }}
{{- end }}
