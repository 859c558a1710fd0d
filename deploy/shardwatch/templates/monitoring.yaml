{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- include "shardwatch.metadata" . | nindent 2 }}
    {{- with .Values.serviceMonitor.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels: {{- include "shardwatch.selector" . | nindent 6 }}
  endpoints:
    - port: metrics
{{- end }}
{{- if .Values.alerts.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "shardwatch.metadata" . | nindent 2 }}
    {{- with .Values.alerts.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec: {{- .Files.Get "alerts.yaml" | nindent 2 }}
{{- end }}
