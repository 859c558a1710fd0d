# Every key that 0.2.0 added. Each later release must read this file as it stands.
apiVersion: shardwatch/v1
views:
  restarting:
    extends: by-namespace
    users: [system:serviceaccount:controllers:jobs]
    leases: [controllers/jobs, controllers/bucket-*]
    members: {handover: restart, timeout: 20s, delay: 1m, settle: 250ms}
    resources:
      secrets: {shardBy: namespace, sharedNamespaces: [controllers]}
  live:
    extends: by-uid
    users: ["system:serviceaccount:operators:*"]
    members: {handover: live}
  fixed:
    shards: 4
    resources:
      pods: {shardBy: node}
      configmaps: {shardBy: "label:example.com/team"}
cache:
  verifyInterval: 5m
limits:
  memoryBytes: 1Gi
