# promtool test rules compose/alerts_test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a healthy pipeline fires nothing, even while it fills a bundle
    interval: 1m
    input_series:
      - { series: 'millrace_status_up{instance="a"}', values: 1x30 }
      - { series: 'millrace_status_up{instance="b"}', values: 0x30 }
      - { series: 'millrace_pipeline_halted{pipeline="p"}', values: 0x30 }
      - { series: 'millrace_pipeline_readable{pipeline="p"}', values: 1x30 }
      - { series: 'millrace_stage_lag_seconds{pipeline="p",stage="files"}', values: 0+60x30 }
      - { series: 'millrace_stage_behind{pipeline="p",stage="files"}', values: 0x30 }
      - { series: 'millrace_stage_blocked{pipeline="p",stage="files"}', values: 0x28 1 1 }
      - { series: 'millrace_stage_dead_letters_total{pipeline="p",stage="files"}', values: 7x30 }
      - { series: 'millrace_stage_rejecting{pipeline="p",stage="files"}', values: 0x28 1 1 }
      - { series: 'millrace_stage_headroom_ratio{pipeline="p",stage="files"}', values: 0.5x30 }
      - { series: 'millrace_stage_gap_messages_total{pipeline="p",stage="files"}', values: 7x30 }
      # Behind, but catching up.
      - { series: 'millrace_stage_lag_seconds{pipeline="p",stage="keyed"}', values: 3000-60x30 }
      - { series: 'millrace_stage_behind{pipeline="p",stage="keyed"}', values: 1x30 }
    promql_expr_test:
      - { expr: 'ALERTS{alertstate="firing"}', eval_time: 30m, exp_samples: [] }

  - name: each trouble fires once, however many processes report it
    interval: 1m
    input_series:
      - { series: 'millrace_status_up{instance="a"}', values: 1x30 }
      - { series: 'millrace_pipeline_halted{pipeline="h",instance="a"}', values: 1x30 }
      - { series: 'millrace_pipeline_halted{pipeline="h",instance="b"}', values: 1x30 }
      - { series: 'millrace_pipeline_readable{pipeline="u"}', values: 0x30 }
      - { series: 'millrace_stage_lag_seconds{pipeline="p",stage="keyed"}', values: 0+30x30 }
      - { series: 'millrace_stage_behind{pipeline="p",stage="keyed"}', values: 1x30 }
      - { series: 'millrace_stage_blocked{pipeline="p",stage="files"}', values: 1x30 }
      - { series: 'millrace_stage_dead_letters_total{pipeline="p",stage="files"}', values: 0x25 1x4 }
      - { series: 'millrace_stage_rejecting{pipeline="p",stage="files"}', values: 1x30 }
      - { series: 'millrace_stage_headroom_ratio{pipeline="p",stage="files"}', values: 0.1x30 }
      - { series: 'millrace_stage_gap_messages_total{pipeline="p",stage="files"}', values: 0x25 9x4 }
    promql_expr_test:
      - expr: count by (alertname, pipeline, stage) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - { labels: '{alertname="MillraceHalted",pipeline="h"}', value: 1 }
          - { labels: '{alertname="MillraceUnreadable",pipeline="u"}', value: 1 }
          - { labels: '{alertname="MillraceLagGrowing",pipeline="p",stage="keyed"}', value: 1 }
          - { labels: '{alertname="MillraceBlocked",pipeline="p",stage="files"}', value: 1 }
          - { labels: '{alertname="MillraceDeadLetters",pipeline="p",stage="files"}', value: 1 }
          - { labels: '{alertname="MillraceRejecting",pipeline="p",stage="files"}', value: 1 }
          - { labels: '{alertname="MillraceHeadroomLow",pipeline="p",stage="files"}', value: 1 }
          - { labels: '{alertname="MillraceGap",pipeline="p",stage="files"}', value: 1 }

  - name: no process reaches NATS
    interval: 1m
    input_series:
      - { series: 'millrace_status_up{instance="a"}', values: 1x20 0x9 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - { labels: '{alertname="MillraceNotReporting"}', value: 1 }
