# For `promtool test rules`.
rule_files: [../deploy/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - series: switchboard_answers_total{source="rotated",outcome="rejected"}
        values: 0+5x60
      - series: switchboard_answers_total{source="healthy",outcome="rejected"}
        values: 0+1x60
      - series: switchboard_answers_total{source="healthy",outcome="stored"}
        values: 0+9x60
      - series: switchboard_answers_total{source="healthy",outcome="failed"}
        values: _x28 1+0x32
      - series: switchboard_backlog_age_seconds{place="inbox"}
        values: 0+60x60
      - series: switchboard_backlog_age_seconds{place="ledger"}
        values: 5+0x60
      - series: switchboard_failures_total{handler="deploy"}
        values: _x20 1+0x40
    promql_expr_test:
      - expr: count by (alertname, source, place, handler) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - { labels: '{alertname="SwitchboardRejections",source="rotated"}', value: 1 }
          - { labels: '{alertname="SwitchboardCannotStore",source="healthy"}', value: 1 }
          - { labels: '{alertname="SwitchboardOldBacklog",place="inbox"}', value: 1 }
          - { labels: '{alertname="SwitchboardFailedWork",handler="deploy"}', value: 1 }
      - expr: count(ALERTS{alertstate="firing"})
        eval_time: 60m
        exp_samples: [{ labels: "{}", value: 2 }]
