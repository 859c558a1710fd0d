groups:
  - name: shardwatch
    rules:
      # A replica sees only its own clients, so its ratios say nothing of a set that is spread over
      # several. The watchers of each slice of the hash space do add up.
      - alert: ShardwatchRangeUnwatched
        expr: |
          sum by (job, resource, view, key, user_digest) (
            clamp_min(1 - sum by (job, resource, view, key, user_digest, slice) (shardwatch_shard_slice_watchers), 0)
          ) / 64 > 1e-9
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No one watches {{ $value | humanizePercentage }} of {{ $labels.resource }}"
          description: A shard is down, and its objects go unreconciled. Run `shardwatch status`.
      - alert: ShardwatchRangeWatchedTwice
        expr: |
          max by (job, resource, view, key, user_digest) (
            sum by (job, resource, view, key, user_digest, slice) (shardwatch_shard_slice_watchers)
          ) > 1 + 1e-9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Several clients watch the same {{ $labels.resource }}"
          description: Two sets of shards may be acting on the same objects. Run `shardwatch status`.
      - alert: ShardwatchShardMissing
        expr: |
          max by (job, view) (shardwatch_declared_shards{duty="watch"}) - (
            count by (job, view) (max by (job, view, shard) (shardwatch_declared_shard_up{duty="watch"}))
            or 0 * max by (job, view) (shardwatch_declared_shards)
          ) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} declared shards of the view {{ $labels.view }} watch nothing"
          description: They never started, or have stopped. `shardwatch status --check` names them.
      - alert: ShardwatchLeaderMissing
        expr: |
          max by (job, view) (shardwatch_declared_shards{duty="lead"}) - (
            count by (job, view) (max by (job, view, shard) (shardwatch_declared_shard_up{duty="lead"}))
            or 0 * max by (job, view) (shardwatch_declared_shards)
          ) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} declared shards of the view {{ $labels.view }} have no leader"
          description: Their objects go unreconciled, even if they watch. `shardwatch status --check` names them.
      - alert: ShardwatchRangeUnowned
        expr: max by (job, view) (shardwatch_ring_unowned_ratio) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No member of the view {{ $labels.view }} owns {{ $value | humanizePercentage }} of it"
          description: Those objects go unreconciled. `shardwatch status` shows each member and what it waits for.
      - alert: ShardwatchHandoverStuck
        expr: max by (job, view) (shardwatch_handover_seconds) > 360 or max by (job, view) (shardwatch_blind_members) > 0
        labels: {severity: warning}
        annotations:
          summary: "A handover in the view {{ $labels.view }} is stuck"
          description: A member cannot be ended, its successor does not start, or its watches hang on a dead replica. `shardwatch status` says why.
      - alert: ShardwatchNoCoordinator
        expr: max by (job, view) (shardwatch_coordinator) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No replica can keep the shares of the view {{ $labels.view }}"
          description: Its members cannot write. The proxy's log has the cause, often a missing right.
      - alert: ShardwatchHarmSeen
        expr: max by (job, view, kind) (shardwatch_harm_seen) > 0
        labels: {severity: warning}
        annotations:
          summary: "The controller of the view {{ $labels.view }} does not keep to its shares: {{ $labels.kind }}"
          description: Its work is lost or undone. `shardwatch advise --view {{ $labels.view }}` says more.
      - alert: ShardwatchShardsKeptWaiting
        expr: sum by (job, view) (rate(shardwatch_lease_refusals_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Two sets of shards of the view {{ $labels.view }} are running"
          description: The new set leads only once the whole old set has stopped.
      - alert: ShardwatchLeaseNotListed
        expr: sum by (job, view) (shardwatch_unlisted_leases_total) > 0
        labels: {severity: warning}
        annotations:
          summary: "Shards of the view {{ $labels.view }} share a Lease"
          description: If they elect a leader with it, only one works. The proxy's log names the Lease.
      - alert: ShardwatchFeedStale
        expr: shardwatch_feed_staleness_seconds > 120
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No news of {{ $labels.resource }} from the API server"
          description: Watchers on this replica get no events. Its log has the cause.
      - alert: ShardwatchFeedMismatch
        expr: sum by (job, resource) (increase(shardwatch_feed_mismatches_total[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: "The cache of {{ $labels.resource }} differed from the API server"
          description: It has been loaded again, and its watchers relisted. Report it, with the log, as it should not happen.
      - alert: ShardwatchMemoryLow
        expr: process_resident_memory_bytes / (shardwatch_memory_limit_bytes > 0) > 0.8
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A replica is too near its memory limit to load another feed"
          description: New types are relayed to the API server. Raise the limit, or cache fewer types.
      - alert: ShardwatchConfigNotLoaded
        expr: min by (job) (shardwatch_config_last_reload_successful) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The config file has a mistake, and the old one is still in force"
          description: A replica that starts now will fail. The log names the line.
      - alert: ShardwatchViewsDisagree
        expr: sum by (job, view) (increase(shardwatch_view_changes_total[10m])) > 5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Replicas keep redefining the view {{ $labels.view }}"
          description: They have different config files, so its clients list again and again.
      - alert: ShardwatchSlowWatchersDropped
        expr: sum by (job) (rate(shardwatch_watcher_drops_total{reason="slow"}[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Clients read too slowly and are being dropped
          description: Give them more CPU or a smaller shard, or raise limits.historyBytes.
      - alert: ShardwatchSaturated
        expr: histogram_quantile(0.9, rate(shardwatch_event_loop_lag_seconds_bucket[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A replica has used up its core, and events are late
          description: Add replicas.
      - alert: ShardwatchAbsent
        expr: absent(shardwatch_feeds)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica of shardwatch is being scraped
          description: None of the other alerts can fire.
