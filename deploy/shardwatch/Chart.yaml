apiVersion: v2
name: shardwatch
description: Sharded LIST and WATCH for any Kubernetes cluster and any controller
version: 0.4.0
appVersion: 0.4.0
kubeVersion: ">=1.25.0-0"
