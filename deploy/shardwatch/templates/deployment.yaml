{{- $keepsCertificate := include "shardwatch.keepsCertificate" . -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "shardwatch.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {{- include "shardwatch.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "shardwatch.labels" . | nindent 8 }}
      annotations:
        # A replica reloads its config, but a feed that is running keeps these settings.
        {{- $config := include "shardwatch.config" . | fromJson }}
        checksum/cache: {{ list $config.cache (pick ($config.limits | default dict) "historyBytes" "memoryBytes") | toJson | sha256sum }}
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      serviceAccountName: {{ include "shardwatch.name" . }}
      terminationGracePeriodSeconds: {{ add .Values.shutdownGraceSeconds 15 }}
      priorityClassName: {{ .Values.priorityClassName | quote }}
      {{- include "shardwatch.podSettings" . | nindent 6 }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "shardwatch.selector" . | nindent 14 }}
      containers:
        - name: shardwatch
          {{- include "shardwatch.containerSettings" . | nindent 10 }}
          args:
            - serve
            - --listen=:8443
            - --metrics-listen=:8081
            - --namespace={{ .Release.Namespace }}
            - --advertise-address=$(POD_IP)
            - --config=/etc/shardwatch/config/config.yaml
            {{- if $keepsCertificate }}
            - --tls-secret={{ include "shardwatch.name" . }}
            {{- range include "shardwatch.dnsNames" . | fromJsonArray }}
            - --tls-name={{ . }}
            {{- end }}
            {{- range include "shardwatch.caConfigMaps" . | fromJsonArray }}
            - --publish-ca={{ . }}
            {{- end }}
            {{- else }}
            - --tls-cert-file=/etc/shardwatch/tls/tls.crt
            - --tls-private-key-file=/etc/shardwatch/tls/tls.key
            {{- end }}
            - --shutdown-grace={{ .Values.shutdownGraceSeconds }}s
            - --log-level={{ .Values.logLevel }}
            {{- if .Values.protobuf }}
            - --protobuf
            {{- end }}
            {{- if .Values.clientCerts }}
            - --client-certs
            {{- end }}
          env:
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
          ports:
            - {name: https, containerPort: 8443}
            - {name: metrics, containerPort: 8081}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 3
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /livez, port: metrics}
            timeoutSeconds: 10
            failureThreshold: 6
          lifecycle:
            # Time for the Service to stop sending new clients here.
            preStop:
              exec: {command: [sleep, "5"]}
          volumeMounts:
            - {name: config, mountPath: /etc/shardwatch/config, readOnly: true}
            {{- if not $keepsCertificate }}
            - {name: tls, mountPath: /etc/shardwatch/tls, readOnly: true}
            {{- end }}
      volumes:
        - name: config
          configMap:
            name: {{ include "shardwatch.name" . }}
        {{- if not $keepsCertificate }}
        - name: tls
          secret:
            secretName: {{ .Values.tls.existingSecret | default (include "shardwatch.name" .) }}
        {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "shardwatch.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "shardwatch.selector" . | nindent 6 }}
