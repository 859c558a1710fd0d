# What `shardwatch enable` knows about real operators. catalog.py describes each key.
# After an edit, run `python -m tests.adopt.catalog_tables` to update docs/operators.md.

# Add an operator here only after you have run it as members, scaled it under load, and compared
# what it made with an unsharded run.
tested:
  - name: CloudNativePG
    version: 1.30.0
    types: [clusters.postgresql.cnpg.io]
    otherTypes:
      - backups.postgresql.cnpg.io
      - databaseroles.postgresql.cnpg.io
      - databases.postgresql.cnpg.io
      - failoverquorums.postgresql.cnpg.io
      - poolers.postgresql.cnpg.io
      - publications.postgresql.cnpg.io
      - scheduledbackups.postgresql.cnpg.io
      - subscriptions.postgresql.cnpg.io
    outcome: >-
      Six PostgreSQL clusters became healthy, with the same 98 objects. A failover during scaling
      succeeded.
    rules:
      # It owns a Lease beside each Cluster. A member that saw another member's Lease would assume
      # that the Cluster had been deleted.
      leases.coordination.k8s.io: {shardBy: namespace}
    harmless:
      - reason: serves-webhooks
        subjects: ["*.postgresql.cnpg.io"]
        because: Its webhooks look only at the object in the request.

  - name: RabbitMQ cluster operator
    version: 2.22.3
    types: [rabbitmqclusters.rabbitmq.com]
    outcome: Twelve RabbitmqClusters got the same 132 objects. Their brokers were not run.
    harmless:
      - reason: serves-webhooks
        subjects: [rabbitmqclusters.rabbitmq.com]
        because: Its webhook looks only at the object in the request.

  - name: Tekton Pipelines
    version: 1.15.0
    # Tekton Chains has the first two as well.
    types: [pipelineruns.tekton.dev, taskruns.tekton.dev, resolutionrequests.resolution.tekton.dev]
    otherTypes:
      - customruns.tekton.dev
      - pipelines.tekton.dev
      - stepactions.tekton.dev
      - tasks.tekton.dev
    outcome: >-
      Twelve PipelineRuns succeeded, with the same 24 TaskRuns and 24 Pods. Six more succeeded after
      its `buckets` setting was changed to 3.

  - name: dask-kubernetes
    version: 2026.3.0
    types: [daskclusters.kubernetes.dask.org]
    otherTypes:
      - daskautoscalers.kubernetes.dask.org
      - daskjobs.kubernetes.dask.org
      - daskworkergroups.kubernetes.dask.org
    outcome: Twelve DaskClusters got the same 72 objects. Their schedulers and workers were not run.

  - name: Dragonfly operator
    version: 1.6.1
    types: [dragonflies.dragonflydb.io]
    outcome: >-
      Eight instances each got one master and one replica, and the same 56 objects in all. Redis
      stood in for the Dragonfly server, and the operator's metrics sidecar was not run.
    harmless:
      - reason: other-namespaces
        subjects: [.spec.tlsSecretRef.namespace]
        because: It never reads that field, and mounts the Secret from the instance's namespace.

  - name: Kubeflow MPI operator
    version: 2026-07
    types: [mpijobs.kubeflow.org]
    outcome: Twelve MPIJobs succeeded, and left the same 72 objects. Their Pods ran no MPI program.

# No --accept overrides these. `read` means that the harm was found in the source, and not by a run.
wrong:
  - name: external-dns
    version: 0.21.0
    types: [dnsendpoints.externaldns.k8s.io]
    basis: run
    harm: >-
      Each member deletes the others' DNS records. With `--policy=sync`, three members took a mock
      zone from 24 records to none.

  - name: KEDA
    version: 2.17.3
    types: [scaledobjects.keda.sh, scaledjobs.keda.sh]
    basis: run
    harm: >-
      Autoscalers get no metrics. The metrics server asks any one member, and each member answered
      for only 3 to 5 of 12 workloads.

  - name: Kruise
    version: 1.6.2
    types: [sidecarsets.apps.kruise.io, clonesets.apps.kruise.io]
    basis: run
    harm: >-
      Its webhook let 8 of 12 protected namespaces and Pods be deleted, and a SidecarSet counted
      only 9 to 15 of its 36 Pods.

  - name: AWS Load Balancer Controller
    version: 2.12.0 to 3.5.0
    types: [targetgroupbindings.elbv2.k8s.aws]
    basis: read
    harm: >-
      Each member removes the others' load balancer rules and security group rules, because it
      builds them from a list of all namespaces.

  - name: Percona XtraDB Cluster operator
    version: 1.20.0
    types: [perconaxtradbclusters.pxc.percona.com]
    basis: read
    harm: >-
      Each member writes its own CA into a webhook that fails closed, so the API server trusts only
      one member, and changes to databases fail.

  - name: prometheus-operator
    version: 0.93.0
    types: [prometheuses.monitoring.coreos.com, alertmanagers.monitoring.coreos.com]
    basis: read
    harm: A Prometheus loses the monitors and alerting rules in other members' namespaces.

  - name: VictoriaMetrics operator
    version: 2026-08
    types: [vmagents.operator.victoriametrics.com, vmalerts.operator.victoriametrics.com]
    basis: read
    harm: A VMAgent loses the scrape targets in other members' namespaces.

  - name: Argo Workflows
    version: 2026-08
    types: [workflows.argoproj.io, workflowtasksets.argoproj.io]
    basis: read
    harm: >-
      Each member applies the limit `parallelism` separately, so the total exceeds it. With
      offloading, each member deletes the stored nodes of the workflows that it cannot see.

  - name: sealed-secrets
    version: 2026-04
    types: [sealedsecrets.bitnami.com]
    basis: read
    harm: >-
      Each member makes a new key that the others do not load, so they cannot unseal what is sealed
      with it.

  - name: Actions Runner Controller
    version: 2026-06
    types: [autoscalingrunnersets.actions.github.com]
    basis: read
    harm: >-
      A runner set's listener lives in the controller's namespace, which belongs to one member. The
      other members do not see their listeners.
