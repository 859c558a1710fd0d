# What `shardwatch enable` of release 0.3.0 made and edited for tests.adopt.shapes.Judges.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: shardwatch:operator:members
  namespace: stored
  labels:
    shardwatch.io/made-for: deployment.stored.operator
rules:
- verbs:
  - get
  - list
  - watch
  - create
  - update
  - patch
  apiGroups:
  - coordination.k8s.io
  resources:
  - leases
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: shardwatch:operator:members
  namespace: stored
  labels:
    shardwatch.io/made-for: deployment.stored.operator
subjects:
- kind: ServiceAccount
  name: operator
  namespace: stored
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: shardwatch:operator:members
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: shardwatch:operator:proxy
  namespace: stored
  labels:
    shardwatch.io/made-for: deployment.stored.operator
subjects:
- kind: ServiceAccount
  name: shardwatch
  namespace: shardwatch
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: shardwatch:shardwatch:members
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: shardwatch:stored:operator:cache
  labels:
    shardwatch.io/made-for: deployment.stored.operator
rules:
- verbs:
  - list
  - watch
  apiGroups:
  - stored.example.com
  resources:
  - things
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: shardwatch:stored:operator:cache
  labels:
    shardwatch.io/made-for: deployment.stored.operator
subjects:
- kind: ServiceAccount
  name: shardwatch
  namespace: shardwatch
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: shardwatch:stored:operator:cache
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: stored
  annotations:
    shardwatch.io/undo: '{"deployment.stored.operator":[[["webhooks",{"name":"stored.example.com"},"namespaceSelector","matchExpressions",{"key":"kubernetes.io/metadata.name","operator":"NotIn","values":["shardwatch"]}],null]]}'
webhooks:
- name: stored.example.com
  clientConfig:
    service:
      namespace: stored
      name: webhook
      port: 443
  rules:
  - operations:
    - CREATE
    apiGroups:
    - ""
    apiVersions:
    - v1
    resources:
    - pods
    scope: '*'
  failurePolicy: Fail
  matchPolicy: Equivalent
  namespaceSelector:
    matchExpressions:
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values:
      - shardwatch
  objectSelector:
    matchLabels:
      never: set
  sideEffects: None
  timeoutSeconds: 10
  admissionReviewVersions:
  - v1
---
apiVersion: v1
kind: Service
metadata:
  name: webhook
  namespace: stored
  annotations:
    shardwatch.io/undo: '{"deployment.stored.operator":[[["spec","selector","shardwatch.io/observer-of"],null]]}'
spec:
  ports:
  - protocol: TCP
    port: 443
    targetPort: 9443
  selector:
    app: operator
    shardwatch.io/observer-of: operator
  type: ClusterIP
  sessionAffinity: None
  ipFamilies:
  - IPv4
  ipFamilyPolicy: SingleStack
  internalTrafficPolicy: Cluster
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: operator
  namespace: stored
  annotations:
    shardwatch.io/undo: '{"deployment.stored.operator":[[["spec","replicas"],1],[["spec","strategy","rollingUpdate","maxSurge"],"25%"],[["spec","strategy","rollingUpdate","maxUnavailable"],"25%"],[["spec","template","metadata","annotations","shardwatch.io/view"],null],[["spec","template","metadata","annotations","shardwatch/certificate-authority"],null],[["spec","template","spec","containers",{"name":"main"},"env",{"name":"KUBERNETES_SERVICE_HOST"}],null],[["spec","template","spec","containers",{"name":"main"},"env",{"name":"KUBERNETES_SERVICE_PORT"}],null],[["spec","template","spec","containers",{"name":"main"},"volumeMounts",{"mountPath":"/var/run/secrets/kubernetes.io/serviceaccount"}],null],[["spec","template","spec","volumes",{"name":"shardwatch-api-access"}],null]]}'
spec:
  replicas: 1
  selector:
    matchLabels:
      app: operator
  template:
    metadata:
      labels:
        app: operator
      annotations:
        shardwatch.io/view: '{"extends":"by-namespace","resources":{"*":{"sharedNamespaces":["stored"]},"*.stored.example.com":{"sharedNamespaces":[]}},"leases":["stored/lock"]}'
        shardwatch/certificate-authority: |
          -----BEGIN CERTIFICATE-----
          MIIBujCCAV+gAwIBAgIUFP49XJEkjz8MC1wtMeopiiGf01EwCgYIKoZIzj0EAwIw
          EjEQMA4GA1UEAwwHc2FuZGJveDAeFw0yNzAxMDIxMTUxMjZaFw0zNjEyMzAxMjUx
          MjZaMBIxEDAOBgNVBAMMB3NhbmRib3gwWTATBgcqhkjOPQIBBggqhkjOPQMBBwNC
          AARFtcEVQriEb5sxwu0TnCSzntIe8bHiStMUON9ynn5ERt6xWxf65Ap0r+P0B/q6
          fm08/yGbgwE0ZkNtC01BRNp0o4GSMIGPMA8GA1UdEwEB/wQFMAMBAf8wDgYDVR0P
          AQH/BAQDAgKEMCwGA1UdEQQlMCOCCWxvY2FsaG9zdIcEfwAAAYcQAAAAAAAAAAAA
          AAAAAAAAATAdBgNVHQ4EFgQUxuyFHgpZUMkKLHv8iU68nD7WOecwHwYDVR0jBBgw
          FoAUxuyFHgpZUMkKLHv8iU68nD7WOecwCgYIKoZIzj0EAwIDSQAwRgIhAP0C14to
          fr9AkWlPw0EhBSNsgHm2VS3fYOcFWd4pRiKlAiEArQg/0IDfYPBtVWKgrb6NqYrQ
          sIDcgQYAABeDUFAiAV4=
          -----END CERTIFICATE-----
    spec:
      volumes:
      - name: shardwatch-api-access
        projected:
          sources:
          - serviceAccountToken:
              expirationSeconds: 3607
              path: token
          - downwardAPI:
              items:
              - path: namespace
                fieldRef:
                  apiVersion: v1
                  fieldPath: metadata.namespace
          - configMap:
              name: openshift-service-ca.crt
              items:
              - key: service-ca.crt
                path: service-ca.crt
              optional: true
          - downwardAPI:
              items:
              - path: ca.crt
                fieldRef:
                  apiVersion: v1
                  fieldPath: metadata.annotations['shardwatch/certificate-authority']
          defaultMode: 420
      containers:
      - name: main
        image: registry.example/app
        env:
        - name: KUBERNETES_SERVICE_HOST
          value: "127.0.0.1"
        - name: KUBERNETES_SERVICE_PORT
          value: "38567"
        resources: {}
        volumeMounts:
        - name: shardwatch-api-access
          readOnly: true
          mountPath: /var/run/secrets/kubernetes.io/serviceaccount
        terminationMessagePath: /dev/termination-log
        terminationMessagePolicy: File
        imagePullPolicy: Always
      restartPolicy: Always
      terminationGracePeriodSeconds: 30
      dnsPolicy: ClusterFirst
      serviceAccountName: operator
      serviceAccount: operator
      securityContext: {}
      schedulerName: default-scheduler
  strategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: 0
      maxSurge: "100%"
  revisionHistoryLimit: 10
  progressDeadlineSeconds: 600
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: operator-observers
  namespace: stored
  labels:
    shardwatch.io/made-for: deployment.stored.operator
spec:
  replicas: 2
  selector:
    matchLabels:
      shardwatch.io/observer-of: operator
  template:
    metadata:
      labels:
        app: operator
        shardwatch.io/observer-of: operator
      annotations:
        shardwatch.io/role: observer
        shardwatch.io/view: '{"extends":"by-namespace","resources":{"*":{"sharedNamespaces":["stored"]},"*.stored.example.com":{"sharedNamespaces":[]}},"leases":["stored/lock"]}'
        shardwatch/certificate-authority: |
          -----BEGIN CERTIFICATE-----
          MIIBujCCAV+gAwIBAgIUFP49XJEkjz8MC1wtMeopiiGf01EwCgYIKoZIzj0EAwIw
          EjEQMA4GA1UEAwwHc2FuZGJveDAeFw0yNzAxMDIxMTUxMjZaFw0zNjEyMzAxMjUx
          MjZaMBIxEDAOBgNVBAMMB3NhbmRib3gwWTATBgcqhkjOPQIBBggqhkjOPQMBBwNC
          AARFtcEVQriEb5sxwu0TnCSzntIe8bHiStMUON9ynn5ERt6xWxf65Ap0r+P0B/q6
          fm08/yGbgwE0ZkNtC01BRNp0o4GSMIGPMA8GA1UdEwEB/wQFMAMBAf8wDgYDVR0P
          AQH/BAQDAgKEMCwGA1UdEQQlMCOCCWxvY2FsaG9zdIcEfwAAAYcQAAAAAAAAAAAA
          AAAAAAAAATAdBgNVHQ4EFgQUxuyFHgpZUMkKLHv8iU68nD7WOecwHwYDVR0jBBgw
          FoAUxuyFHgpZUMkKLHv8iU68nD7WOecwCgYIKoZIzj0EAwIDSQAwRgIhAP0C14to
          fr9AkWlPw0EhBSNsgHm2VS3fYOcFWd4pRiKlAiEArQg/0IDfYPBtVWKgrb6NqYrQ
          sIDcgQYAABeDUFAiAV4=
          -----END CERTIFICATE-----
    spec:
      volumes:
      - name: shardwatch-api-access
        projected:
          sources:
          - serviceAccountToken:
              expirationSeconds: 3607
              path: token
          - downwardAPI:
              items:
              - path: namespace
                fieldRef:
                  apiVersion: v1
                  fieldPath: metadata.namespace
          - configMap:
              name: openshift-service-ca.crt
              items:
              - key: service-ca.crt
                path: service-ca.crt
              optional: true
          - downwardAPI:
              items:
              - path: ca.crt
                fieldRef:
                  apiVersion: v1
                  fieldPath: metadata.annotations['shardwatch/certificate-authority']
          defaultMode: 420
      containers:
      - name: main
        image: registry.example/app
        env:
        - name: KUBERNETES_SERVICE_HOST
          value: "127.0.0.1"
        - name: KUBERNETES_SERVICE_PORT
          value: "38567"
        resources: {}
        volumeMounts:
        - name: shardwatch-api-access
          readOnly: true
          mountPath: /var/run/secrets/kubernetes.io/serviceaccount
        terminationMessagePath: /dev/termination-log
        terminationMessagePolicy: File
        imagePullPolicy: Always
      restartPolicy: Always
      terminationGracePeriodSeconds: 30
      dnsPolicy: ClusterFirst
      serviceAccountName: operator
      serviceAccount: operator
      securityContext: {}
      schedulerName: default-scheduler
  strategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: 0
      maxSurge: "100%"
  revisionHistoryLimit: 10
  progressDeadlineSeconds: 600
