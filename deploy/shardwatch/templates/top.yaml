# `shardwatch top` shows every client's user name and selectors, so the chart binds this role to
# no one. Cluster administrators have the right already.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "shardwatch.globalName" . }}:top
  labels: {{- include "shardwatch.labels" . | nindent 4 }}
    app.kubernetes.io/component: top
rules:
  - {nonResourceURLs: [/shardwatch/top], verbs: [get]}
