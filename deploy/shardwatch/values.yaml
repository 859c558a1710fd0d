# Build it from the Dockerfile, and push it where your cluster can pull from.
image:
  repository: shardwatch
  tag: "" # Else the chart's appVersion.
  pullPolicy: IfNotPresent
imagePullSecrets: []

replicas: 2

# What the proxy may list, watch and cache. Other resources are relayed or forwarded under the
# caller's own rights. A whole group is "*.cluster.x-k8s.io".
cachedResources:
  - pods
  - nodes
  - namespaces
  - services
  - deployments.apps
  - replicasets.apps
  - statefulsets.apps
  - daemonsets.apps
  - jobs.batch
  - endpointslices.discovery.k8s.io

# The config file, less `apiVersion` and `cache.allow`, which the chart fills in.
config: {}

# The proxy watches and evicts members' Pods in the namespaces of each view's `leases`, and of the
# ServiceAccounts in its `users`. List any other in which members run, unless `shardwatch enable` set
# them up: it grants these rights itself.
memberNamespaces: []

# Keep a second copy of a type in protobuf, for Go clients, while others watch it in JSON.
protobuf: false

# Accept the cluster's client certificates. The proxy may then impersonate anyone.
clientCerts: false

shutdownGraceSeconds: 20
logLevel: info

# With neither a Secret nor an issuer, the proxy makes a certificate once, and keeps it in a Secret
# that outlasts the release.
tls:
  existingSecret: ""
  certManagerIssuer: {} # Such as {kind: ClusterIssuer, name: internal-ca}.
  caBundle: "" # With either of those, the CA in PEM that clients should trust.
  extraNames: [] # More DNS names for a certificate that is yet to be made.

# Each entry makes a ConfigMap RELEASE-VIEW-of-N with the files shard-0, shard-1 and so on.
# For example: {view: by-namespace, shards: 3, namespace: controllers}
kubeconfigs: []

# These two need the Prometheus operator.
serviceMonitor:
  enabled: false
  labels: {}
alerts:
  enabled: false
  labels: {}

# Unless you give one, the memory limit is four times the request. The cache keeps to a share of it.
resources:
  requests:
    cpu: 250m
    memory: 512Mi
# No UID is set, so that a platform such as OpenShift can assign one. The image's own is 65532.
podSecurityContext: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
podAnnotations: {}

# The Job that `helm uninstall` runs first, to check that no workload still needs the proxy.
uninstallCheck:
  # A service mesh's sidecar would keep the Job running: {sidecar.istio.io/inject: "false"}.
  podAnnotations: {}
