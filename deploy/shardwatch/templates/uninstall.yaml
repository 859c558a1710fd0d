{{- /* Stops `helm uninstall`, and prints why, while workloads depend on this proxy. */}}
{{- $name := printf "%s-remove" (include "shardwatch.name" .) }}
{{- $globalName := printf "%s:remove" (include "shardwatch.globalName" .) }}
{{- $hook := dict "helm.sh/hook" "pre-delete" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  annotations: {{ toJson $hook }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $globalName }}
  annotations: {{ toJson $hook }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [apps], resources: [deployments, statefulsets, daemonsets], verbs: [list]}
  - {apiGroups: [batch], resources: [cronjobs], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $globalName }}
  annotations: {{ toJson $hook }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ quote $globalName }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  annotations: {{ merge (dict "helm.sh/hook-weight" "1" "helm.sh/hook-output-log-policy" "hook-failed") $hook | toJson }}
spec:
  backoffLimit: 0
  ttlSecondsAfterFinished: 600
  template:
    metadata:
      annotations: {{ (.Values.uninstallCheck).podAnnotations | default dict | toJson }}
    spec:
      serviceAccountName: {{ $name }}
      restartPolicy: Never
      {{- include "shardwatch.podSettings" . | nindent 6 }}
      containers:
        - name: dependents
          # Helm marks the release as uninstalling before any hook, and then refuses to upgrade it.
          command:
            - sh
            - -c
            - |
              shardwatch "$@" && exit
              echo "Then uninstall again, or skip this check with --no-hooks. To keep shardwatch instead, run:"
              echo "  helm rollback {{ .Release.Name }} {{ .Release.Revision }} --namespace {{ .Release.Namespace }}"
              exit 1
            - sh
          args: [dependents, "{{ .Release.Namespace }}/{{ include "shardwatch.name" . }}"]
          {{- include "shardwatch.containerSettings" . | nindent 10 }}
