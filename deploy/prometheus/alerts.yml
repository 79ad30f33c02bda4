groups:
  - name: sluicegate
    rules:
      - alert: SluicegateStopped
        expr: max by (job) (sluicegate_stopped) > 0
        labels: { severity: page }
        annotations:
          summary: '{{ $labels.job }} is stopped. `sluicegate status` says why; then `sluicegate resume`.'
      - alert: SluicegateTableHeld
        expr: max by (job, table, state) (sluicegate_table_held) > 0
        labels: { severity: page }
        annotations:
          summary: '{{ $labels.table }} is {{ $labels.state }}. `sluicegate status` says why, and what to type.'
      - alert: SluicegateRetentionNear
        expr: min by (job, table) (sluicegate_retention_left_seconds) < 12 * 3600
        labels: { severity: page }
        annotations:
          summary: 'Kafka may delete records that {{ $labels.table }} still needs in {{ $value | humanizeDuration }}. Resume it, or raise the retention.'
      - alert: SluicegateNoMember
        expr: max by (job) (up{job=~"sluicegate.*"}) == 0
        for: 2m
        labels: { severity: page }
        annotations:
          summary: 'No member of {{ $labels.job }} answers.'
      - alert: SluicegateOutage
        expr: max by (job, part) (sluicegate_outage) > 0
        for: 5m
        labels: { severity: page }
        annotations:
          summary: '{{ $labels.job }} waits for an outage in {{ $labels.part }} to end. `sluicegate status` gives the cause.'
      - alert: SluicegateLagging
        expr: max by (job, topic) (sluicegate_lag_seconds) > 300
        for: 10m
        labels: { severity: ticket }
        annotations:
          summary: '{{ $labels.topic }} is {{ $value | humanizeDuration }} behind.'
      - alert: SluicegateOpenExceptions
        expr: max by (job, table) (sluicegate_open_exceptions) > 0
        for: 15m
        labels: { severity: ticket }
        annotations:
          summary: '{{ $labels.table }} has {{ $value }} open exceptions. See `sluicegate exceptions list`.'
      - alert: SluicegateOutboxStuck
        expr: max by (job) (min_over_time(sluicegate_outbox_messages[10m])) > 0
        for: 5m
        labels: { severity: ticket }
        annotations:
          summary: 'Dead letters of {{ $labels.job }} are not reaching Kafka.'
      - alert: SluicegateTopologiesDiffer
        expr: max by (job) (sluicegate_topologies) > 1
        for: 15m
        labels: { severity: ticket }
        annotations:
          summary: 'The members of {{ $labels.job }} run different topologies. `sluicegate status` names them.'
