# Every key of the format shardwatch/v1. Each later release must read this file as it stands.
apiVersion: shardwatch/v1
x-blue: &blue
  labelSelector: cluster.x-k8s.io/watch-filter=blue
views:
  workloads:
    extends: by-namespace
    leases: [kube-system/workloads]
  replicasets:
    resources:
      replicasets.apps: {shardBy: uid}
      pods: {shardBy: owner, shareOwnerless: true}
  quiet:
    resources:
      "*.cluster.x-k8s.io":
        <<: *blue
        paused: mute
      nodes:
        fieldSelector: spec.unschedulable=false
        shardSelector: shardRange(object.metadata.uid, '0x0000000000000000', '0x8000000000000000')
        onChange: ["@scheduling", metadata.annotations]
        coalesce: 2s
pauseRules:
  - {annotation: example.com/paused}
  - {label: example.com/hold, value: "yes", resources: [configmaps]}
  - {path: spec.frozen, value: true}
cache:
  allow: [pods, nodes, "*.apps"]
  deny: [controllerrevisions.apps]
  secrets: true
  idleTimeout: 1m
  historyAge: 5m
  bookmarkInterval: 10s
  upstreamWatchTimeout: 20s
limits:
  watchers: 100
  watchersPerUser: 10
  feeds: 8
  historyBytes: 1Mi
  selectorLength: 512
  selectorTerms: 16
