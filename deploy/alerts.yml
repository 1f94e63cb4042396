# Prometheus rules. Scrape the --metrics-addr of both `serve` and `work`.
#
# A counter does not exist before its first event, so increase() alone would miss that one. The
# `unless … offset` terms catch it.
groups:
  - name: switchboard
    rules:
      - alert: SwitchboardRejections
        expr: >-
          sum by (source) (rate(switchboard_answers_total{outcome="rejected",source!=""}[10m]))
          > 0.5 * sum by (source) (rate(switchboard_answers_total[10m]))
        for: 15m
        annotations:
          summary: Most deliveries to {{ $labels.source }} are being rejected.
          action: Read the reason in the receiver's log; `switchboard verify` explains a captured request.

      - alert: SwitchboardCannotStore
        expr: >-
          increase(switchboard_answers_total{outcome="failed"}[10m]) > 0
          or (switchboard_answers_total{outcome="failed"} unless switchboard_answers_total offset 10m)
        annotations:
          summary: The receiver is answering 500.
          action: Run `switchboard doctor`, then redeliver what GitHub recorded as failed.

      - alert: SwitchboardOldBacklog
        expr: switchboard_backlog_age_seconds > 600
        for: 5m
        annotations:
          summary: Work has waited in {{ $labels.place }} for over ten minutes.
          action: Run `switchboard status`.

      - alert: SwitchboardFailedWork
        expr: >-
          increase(switchboard_failures_total[30m]) > 0
          or (switchboard_failures_total unless switchboard_failures_total offset 30m)
        annotations:
          summary: Deliveries to {{ $labels.handler }} have given up.
          action: Run `switchboard list --state failed`, fix the cause, then `switchboard replay`.
