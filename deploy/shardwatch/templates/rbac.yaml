{{- $namespaces := include "shardwatch.namespaces" . | fromJson -}}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "shardwatch.metadata" . | nindent 2 }}
    app.kubernetes.io/component: proxy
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
  # To read the view and the role in a caller's annotations.
  - {apiGroups: [""], resources: [pods], verbs: [get]}
  {{- range .Values.cachedResources }}
  {{- $parts := splitn "." 2 . }}
  - apiGroups: [{{ $parts._1 | default "" | quote }}]
    resources: [{{ $parts._0 | quote }}]
    verbs: [list, watch]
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
---
# Bound in each namespace that has members: below, and by `shardwatch enable`.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "shardwatch.globalName" . }}:members
  labels: {{- include "shardwatch.labels" . | nindent 4 }}
    app.kubernetes.io/component: members
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  - {apiGroups: [apps], resources: [replicasets, statefulsets], verbs: [list, watch]}
  - {apiGroups: [""], resources: [pods/eviction, events], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch, delete]}

{{- range $namespace := uniq $namespaces.members }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ ternary "ClusterRoleBinding" "RoleBinding" (eq $namespace "*") }}
metadata:
  name: {{ include "shardwatch.globalName" $ }}:members
  {{- if ne $namespace "*" }}
  namespace: {{ $namespace | quote }}
  {{- end }}
  labels: {{- include "shardwatch.labels" $ | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ include "shardwatch.globalName" $ }}:members
subjects: {{- include "shardwatch.subjects" $ | nindent 2 }}
{{- end }}

{{- $clientCa := ternary (list "kube-system") list .Values.clientCerts }}
{{- $published := dict }}
{{- range include "shardwatch.caConfigMaps" . | fromJsonArray }}
  {{- $_ := set $published (dir .) (append (get $published (dir .) | default list) (base .)) }}
{{- end }}
{{- range $namespace := concat (list .Release.Namespace) $namespaces.leases $clientCa (keys $published | sortAlpha) | uniq }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ include "shardwatch.globalName" $ }}
  namespace: {{ $namespace | quote }}
  labels: {{- include "shardwatch.labels" $ | nindent 4 }}
rules:
  {{- if eq $namespace $.Release.Namespace }}
  # To store each view's definition and shares.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch, create, update, delete]}
  {{- if include "shardwatch.keepsCertificate" $ }}
  - {apiGroups: [""], resources: [secrets], resourceNames: [{{ include "shardwatch.name" $ }}], verbs: [get, create, patch]}
  {{- end }}
  {{- else if has $namespace $namespaces.leases }}
  # To see which set of shards leads.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get]}
  {{- end }}
  {{- with get $published $namespace }}
  # To give clients the CA.
  - {apiGroups: [""], resources: [configmaps], resourceNames: {{ toJson . }}, verbs: [patch]}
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
