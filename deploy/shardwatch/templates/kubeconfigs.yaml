{{- range $set := .Values.kubeconfigs }}
{{- $views := concat (list "by-uid" "by-namespace") (keys ($.Values.config.views | default dict)) }}
{{- if not (has $set.view $views) }}
{{- fail (printf "kubeconfigs: there is no view %q; there are %s" $set.view (join ", " (sortAlpha $views))) }}
{{- end }}
{{- $count := int $set.shards }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "shardwatch.name" $ }}-{{ $set.view }}-of-{{ $count }}
  namespace: {{ $set.namespace | default $.Release.Namespace | quote }}
  labels: {{- include "shardwatch.labels" $ | nindent 4 }}
data:
  {{- with include "shardwatch.knownCa" $ }}
  ca.crt: {{ quote . }}
  {{- else }}
    {{- if not (include "shardwatch.keepsCertificate" $) }}
      {{- fail "kubeconfigs need tls.caBundle, as the certificate is your own" }}
    {{- end }}
  {{- end }}
  {{- range $index := until $count }}
  shard-{{ $index }}: |
    apiVersion: v1
    kind: Config
    current-context: shardwatch
    contexts:
      - {name: shardwatch, context: {cluster: shardwatch, user: pod}}
    clusters:
      - name: shardwatch
        cluster:
          server: https://{{ include "shardwatch.host" $ }}/views/{{ $set.view }}/shards/{{ $index }}-of-{{ $count }}
          certificate-authority: ca.crt
    users:
      # client-go reads the first spelling, and the Node client the second.
      - {name: pod, user: {tokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token, token-file: /var/run/secrets/kubernetes.io/serviceaccount/token}}
  {{- end }}
{{- end }}
