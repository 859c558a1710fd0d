apiVersion: v1
kind: Namespace
metadata: {name: operators}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: greetings.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Greeting, plural: greetings}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Answer, type: string, jsonPath: .status.answer}
        - {name: By, type: string, jsonPath: .status.by}
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec: {type: object, required: [name], properties: {name: {type: string}}}
            status: {type: object, properties: {answer: {type: string}, by: {type: string}}}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: greeter, namespace: operators}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: greeter}
rules:
  - {apiGroups: [example.com], resources: [greetings], verbs: [list, watch]}
  - {apiGroups: [example.com], resources: [greetings/status], verbs: [update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: greeter}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: greeter}
subjects: [{kind: ServiceAccount, name: greeter, namespace: operators}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: greeter, namespace: operators}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [greeter], verbs: [get, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: greeter, namespace: operators}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: greeter}
subjects: [{kind: ServiceAccount, name: greeter, namespace: operators}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: greeter
  namespace: operators
  annotations:
    # Its author's word that the work on a Greeting stays in that Greeting's namespace.
    shardwatch.io/shardable: by-namespace
spec:
  strategy:
    rollingUpdate: {maxSurge: 100%, maxUnavailable: 0}
  selector:
    matchLabels: {app: greeter}
  template:
    metadata:
      labels: {app: greeter}
    spec:
      serviceAccountName: greeter
      containers:
        - name: greeter
          image: IMAGE # Any with Python and kubernetes-asyncio, such as shardwatch's.
          command: [python, /program/greeter.py]
          env:
            - name: NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
          volumeMounts: [{name: program, mountPath: /program}]
      volumes: [{name: program, configMap: {name: program}}]
