# Prometheus alert rules. Every process that serves a pipeline gives the same
# values for it, so each rule takes the greatest. See docs/monitoring.md.
groups:
  - name: millrace
    rules:
      - alert: MillraceHalted
        expr: max by (pipeline) (millrace_pipeline_halted) == 1
        labels:
          severity: critical
        annotations:
          summary: Pipeline {{ $labels.pipeline }} is halted.
          description: Run `millrace status {{ $labels.pipeline }}` for the cause and its remedy. A restart does not clear a halt.

      # Lag alone would also fire for an unwindowed files stage that is filling its next bundle.
      - alert: MillraceLagGrowing
        expr: |
          max by (pipeline, stage) (deriv(millrace_stage_lag_seconds[10m])) > 0
          and max by (pipeline, stage) (millrace_stage_behind) == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The {{ $labels.stage }} stage of {{ $labels.pipeline }} is falling further behind.
          description: Run `millrace status {{ $labels.pipeline }}` to see whether it needs more processes or has a hot key.

      - alert: MillraceBlocked
        expr: max by (pipeline, stage) (millrace_stage_blocked) == 1
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: The {{ $labels.stage }} stage of {{ $labels.pipeline }} lacks a process or keeps retrying an error.
          description: Run `millrace status {{ $labels.pipeline }}` to see which.

      - alert: MillraceDeadLetters
        expr: max by (pipeline, stage) (increase(millrace_stage_dead_letters_total[15m])) > 0
        labels:
          severity: warning
        annotations:
          summary: The {{ $labels.stage }} stage of {{ $labels.pipeline }} has new dead letters.
          description: Run `millrace dead-letters {{ $labels.pipeline }} --pending` for the records and the reasons, and `millrace replay {{ $labels.pipeline }}` once the cause is mended.

      - alert: MillraceRejecting
        expr: max by (pipeline, stage) (millrace_stage_rejecting) == 1
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: Every record of the {{ $labels.stage }} stage of {{ $labels.pipeline }} is a dead letter.
          description: Run `millrace status {{ $labels.pipeline }}` for the causes.

      - alert: MillraceHeadroomLow
        expr: min by (pipeline, stage) (millrace_stage_headroom_ratio) < 0.25
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: The source of {{ $labels.pipeline }} is about to remove messages that its {{ $labels.stage }} stage has not read.
          description: Raise the stream's limits, and run `millrace status {{ $labels.pipeline }}` to see what holds the stage up.

      - alert: MillraceGap
        expr: max by (pipeline, stage) (increase(millrace_stage_gap_messages_total[15m])) > 0
        labels:
          severity: warning
        annotations:
          summary: The {{ $labels.stage }} stage of {{ $labels.pipeline }} has gone past messages that were removed unread.
          description: Run `millrace status {{ $labels.pipeline }}` for their sequences.

      - alert: MillraceUnreadable
        expr: max by (pipeline) (millrace_pipeline_readable) == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Pipeline {{ $labels.pipeline }} cannot be read, so its lag is unknown.
          description: Run `millrace status {{ $labels.pipeline }}` for the error.

      - alert: MillraceNotReporting
        expr: absent(millrace_status_up == 1)
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: No Millrace process that Prometheus scrapes can reach NATS.
          description: The other alerts cannot fire. Check NATS, and /readyz of each service.
