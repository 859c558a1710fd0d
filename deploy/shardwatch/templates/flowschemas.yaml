{{- /* Callers wait for these requests. Unclassed, they would queue with every other workload's. */}}
{{- if semverCompare ">=1.29.0-0" .Capabilities.KubeVersion.Version }}
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: {{ include "shardwatch.name" . }}.{{ .Release.Namespace }}.leases
  labels: {{- include "shardwatch.labels" . | nindent 4 }}
spec:
  priorityLevelConfiguration: {name: leader-election}
  matchingPrecedence: 850
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects: {{- include "shardwatch.flowSubjects" . | nindent 8 }}
      resourceRules:
        - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: ["*"], namespaces: ["*"]}
---
# Any caller can cause reviews, so they stay out of the level that the control plane elects in.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: {{ include "shardwatch.name" . }}.{{ .Release.Namespace }}.reviews
  labels: {{- include "shardwatch.labels" . | nindent 4 }}
spec:
  priorityLevelConfiguration: {name: workload-high}
  matchingPrecedence: 850
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects: {{- include "shardwatch.flowSubjects" . | nindent 8 }}
      resourceRules:
        - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create], clusterScope: true}
        - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create], clusterScope: true}
        - {apiGroups: [""], resources: [pods], verbs: [get], namespaces: ["*"]}
{{- end }}
