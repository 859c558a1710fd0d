apiVersion: v1
kind: Service
metadata: {{- include "shardwatch.metadata" . | nindent 2 }}
    app.kubernetes.io/component: proxy
spec:
  selector: {{- include "shardwatch.selector" . | nindent 4 }}
  ports:
    - {name: https, port: 443, targetPort: https}
---
# Headless, so that `shardwatch status` finds every replica, draining ones too, by one name.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "shardwatch.name" . }}-metrics
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "shardwatch.labels" . | nindent 4 }}
    app.kubernetes.io/component: metrics
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "shardwatch.selector" . | nindent 4 }}
  ports:
    - {name: metrics, port: 8081, targetPort: metrics}
