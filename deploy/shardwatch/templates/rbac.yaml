{{- $namespaces := include "shardwatch.namespaces" . | fromJson -}}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "shardwatch.metadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "shardwatch.globalName" . }}
  labels: {{- include "shardwatch.labels" . | nindent 4 }}
rules:
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
  # To tell a custom resource from an aggregated API, and to learn its selectable fields.
  - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [get]}
  {{- range .Values.cachedResources }}
  {{- $parts := splitn "." 2 . }}
  - apiGroups: [{{ $parts._1 | default "" | quote }}]
    resources: [{{ $parts._0 | quote }}]
    verbs: [list, watch]
  {{- end }}
  {{- if has "*" $namespaces.members }}
  {{- include "shardwatch.memberRules" . | nindent 2 }}
  {{- end }}
  {{- if .Values.clientCerts }}
  - {apiGroups: [""], resources: [users, groups, serviceaccounts], verbs: [impersonate]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "shardwatch.globalName" . }}
  labels: {{- include "shardwatch.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ include "shardwatch.globalName" . }}
subjects: {{- include "shardwatch.subjects" . | nindent 2 }}

{{- $clientCa := ternary (list "kube-system") list .Values.clientCerts }}
{{- range $namespace := without (concat (list .Release.Namespace) $namespaces.leases $namespaces.members $clientCa) "*" | uniq }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ include "shardwatch.globalName" $ }}
  namespace: {{ $namespace | quote }}
  labels: {{- include "shardwatch.labels" $ | nindent 4 }}
rules:
  {{- if eq $namespace $.Release.Namespace }}
  # To elect each view's coordinator, and to store its ranges.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch, create, update, delete]}
  {{- else if has $namespace $namespaces.leases }}
  # To read the gate, and to clear and remove the Leases of members, whose names are not known yet.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, update, delete]}
  {{- end }}
  {{- if has $namespace $namespaces.members }}
  {{- include "shardwatch.memberRules" . | nindent 2 }}
  {{- end }}
  {{- if has $namespace $clientCa }}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [extension-apiserver-authentication], verbs: [get]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ include "shardwatch.globalName" $ }}
  namespace: {{ $namespace | quote }}
  labels: {{- include "shardwatch.labels" $ | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ include "shardwatch.globalName" $ }}
subjects: {{- include "shardwatch.subjects" $ | nindent 2 }}
{{- end }}
