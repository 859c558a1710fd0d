# Helm 4 runs a post-renderer only as a plugin: helm plugin install deploy/helm-plugin
# Then, as with Helm 3: --post-renderer shardwatch --post-renderer-args inject
apiVersion: v1
type: postrenderer/v1
name: shardwatch
version: 0.4.0
runtime: subprocess
runtimeConfig:
  platformCommand:
    - command: shardwatch
