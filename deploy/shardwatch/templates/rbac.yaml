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

{{- /* Single objects to read, by namespace: each view's Leases, and the cluster's client CA. */}}
{{- $rules := dict }}
{{- range $view := .Values.config.views }}
  {{- $leases := ($view | default dict).leases | default list }}
  {{- range ternary (list $leases) $leases (kindIs "string" $leases) }}
    {{- $rule := dict "apiGroups" (list "coordination.k8s.io") "resources" (list "leases") "resourceNames" (list (base .)) }}
    {{- $_ := set $rules (dir .) (append (get $rules (dir .) | default list) $rule) }}
  {{- end }}
{{- end }}
{{- if .Values.clientCerts }}
  {{- $rule := dict "apiGroups" (list "") "resources" (list "configmaps") "resourceNames" (list "extension-apiserver-authentication") }}
  {{- $_ := set $rules "kube-system" (append (get $rules "kube-system" | default list) $rule) }}
{{- end }}
{{- range $namespace, $inNamespace := $rules }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ include "shardwatch.globalName" $ }}
  namespace: {{ $namespace | quote }}
  labels: {{- include "shardwatch.labels" $ | nindent 4 }}
rules:
  {{- range $inNamespace }}
  - {{ set . "verbs" (list "get") | toJson }}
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
