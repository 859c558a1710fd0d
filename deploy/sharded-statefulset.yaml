# Three shards of kube-state-metrics. Each Pod picks its kubeconfig by its index (Kubernetes 1.28+).
# The chart makes the ConfigMap from:
#   kubeconfigs: [{view: by-uid, shards: 3, namespace: monitoring}]
# The ServiceAccount needs the rights that the program has always needed, and no more.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: kube-state-metrics
  namespace: monitoring
spec:
  replicas: 3
  serviceName: kube-state-metrics
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: kube-state-metrics}
  template:
    metadata:
      labels: {app: kube-state-metrics}
    spec:
      serviceAccountName: kube-state-metrics
      containers:
        - name: kube-state-metrics
          image: kube-state-metrics # Put in the image that you run today.
          args: ["--kubeconfig=/etc/shardwatch/shard-$(SHARD)"]
          env:
            - name: SHARD
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['apps.kubernetes.io/pod-index']
          volumeMounts:
            - {name: kubeconfigs, mountPath: /etc/shardwatch, readOnly: true}
      volumes:
        - name: kubeconfigs
          configMap: {name: shardwatch-by-uid-of-3}
