apiVersion: v1
kind: ConfigMap
metadata: {{- include "shardwatch.metadata" . | nindent 2 }}
data:
  config.yaml: | {{- include "shardwatch.config" . | nindent 4 }}
