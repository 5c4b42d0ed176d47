# Alerts for the LLM uncertainty sidecar. docs/alerts.md has a runbook entry for each.
#
# Counters belong to one process, so they are summed. Every replica reads the same gauges from the
# database, so those take max.
groups:
  - name: sidecar-answers
    rules:
      # increase() cannot see what a counter already held at its first scrape, which is all of a
      # new service's first burst. A series that did not exist 10 minutes ago counts in full.
      - record: service_model_coverage:sidecar_settled:increase10m
        expr: |
          sum by (service, model, coverage) (
            (sidecar_settled_total unless last_over_time(sidecar_settled_total[5m] offset 10m))
            or increase(sidecar_settled_total[10m])
          )
      - record: service_model:sidecar_flagged:increase10m
        expr: |
          sum by (service, model) (
            (sidecar_flagged_total unless last_over_time(sidecar_flagged_total[5m] offset 10m))
            or increase(sidecar_flagged_total[10m])
          )
      - record: service_model:sidecar_settled:increase10m
        expr: sum by (service, model) (service_model_coverage:sidecar_settled:increase10m)
      - record: service_model:sidecar_covered:increase10m
        expr: sum by (service, model) (service_model_coverage:sidecar_settled:increase10m{coverage="covered"})
      # Findings are taken over all of a service's models, so that a new model has a past.
      - record: service_code:sidecar_findings:increase30m
        expr: |
          sum by (service, code) (
            (sidecar_findings_total unless last_over_time(sidecar_findings_total[5m] offset 30m))
            or increase(sidecar_findings_total[30m])
          )
      - record: service:sidecar_settled:increase30m
        expr: |
          sum by (service) (
            (sidecar_settled_total unless last_over_time(sidecar_settled_total[5m] offset 30m))
            or increase(sidecar_settled_total[30m])
          )
      - record: service_code:sidecar_findings:share30m
        expr: |
          service_code:sidecar_findings:increase30m
          / on (service) group_left () (service:sidecar_settled:increase30m > 0)
      - record: service_code:sidecar_findings:usual_share
        # Over the day before the last half hour, of at least 100 answers. Two answers with the
        # finding and two without are added, since a short past does not prove a share of 0.
        expr: |
          (
            (
              sum_over_time(service_code:sidecar_findings:increase30m[1d:30m] offset 30m)
              or 0 * service_code:sidecar_findings:increase30m
            ) + 2
          )
          / on (service) group_left ()
          ((sum_over_time(service:sidecar_settled:increase30m[1d:30m] offset 30m) >= 100) + 4)

      - alert: SidecarFindingSurge
        # The odds have tripled, in at least 10 answers. The share is also 4 standard errors up,
        # since every code of every service is tested all day.
        expr: |
          service_code:sidecar_findings:share30m{service!="_other"}
            > 3 * service_code:sidecar_findings:usual_share
              / (1 + 2 * service_code:sidecar_findings:usual_share)
          and service_code:sidecar_findings:increase30m >= 10
          and service_code:sidecar_findings:share30m - service_code:sidecar_findings:usual_share
            > 4 * sqrt(
              service_code:sidecar_findings:usual_share
              * (1 - service_code:sidecar_findings:usual_share)
              / on (service) group_left service:sidecar_settled:increase30m
            )
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of the answers of {{ $labels.service }} have the finding {{ $labels.code }}, far more than usual."
          runbook: docs/alerts.md#sidecarfindingsurge

      - alert: SidecarFlaggedShareHigh
        # A share of fewer than 20 answers is mostly chance.
        expr: |
          service_model:sidecar_flagged:increase10m / service_model:sidecar_settled:increase10m > 0.3
          and service_model:sidecar_settled:increase10m >= 20
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of the answers of {{ $labels.service }} are flagged."
          runbook: docs/alerts.md#sidecarflaggedsharehigh

      - alert: SidecarCoverageFalling
        # The share of answers that could be judged, against the same share over the last day.
        expr: |
          service_model:sidecar_covered:increase10m / service_model:sidecar_settled:increase10m
          < sum_over_time(service_model:sidecar_covered:increase10m[1d])
            / sum_over_time(service_model:sidecar_settled:increase10m[1d]) - 0.2
          and service_model:sidecar_settled:increase10m >= 20
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Only {{ $value | humanizePercentage }} of the answers of {{ $labels.service }} can be judged."
          runbook: docs/alerts.md#sidecarcoveragefalling

      - record: service_model_score:sidecar_missing_scores:increase10m
        expr: |
          sum by (service, model, score) (
            (sidecar_missing_scores_total unless last_over_time(sidecar_missing_scores_total[5m] offset 10m))
            or increase(sidecar_missing_scores_total[10m])
          )

      - alert: SidecarScoreLost
        # The free signals keep an answer covered when its logprobs or its tool's probabilities go.
        expr: |
          service_model_score:sidecar_missing_scores:increase10m{score=~"tool_entropy|predictive_entropy"}
            / on (service, model) group_left () (service_model:sidecar_settled:increase10m >= 20)
          > sum_over_time(service_model_score:sidecar_missing_scores:increase10m[1d])
            / on (service, model) group_left sum_over_time(service_model:sidecar_settled:increase10m[1d])
            + 0.2
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of the answers of {{ $labels.service }} now lack {{ $labels.score }}."
          runbook: docs/alerts.md#sidecarscorelost

  - name: sidecar-calibration
    rules:
      - alert: SidecarReleaseWorse
        # The sidecar makes the test, since it must count conversations and weight labels. Its
        # bounds allow for being read again and again.
        expr: max by (service, kind, release) (sidecar_release_worse) == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The {{ $labels.kind }} {{ $labels.release }} of {{ $labels.service }} is worse than the one before it."
          runbook: docs/alerts.md#sidecarreleaseworse

      - alert: SidecarErrorRateOverTarget
        # The whole interval is over the target, so a few unlucky labels do not fire it.
        expr: |
          max by (service, model) (sidecar_error_rate_low{among="unflagged"})
          > max by (service, model) (sidecar_target_error_rate)
        for: 15m
        labels:
          severity: critical
        annotations:
          summary: "At least {{ $value | humanizePercentage }} of the unflagged answers of {{ $labels.service }} are wrong."
          runbook: docs/alerts.md#sidecarerrorrateovertarget

      - alert: SidecarDrift
        expr: max by (service, model, score) (sidecar_drifted) == 1
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.score }} has drifted for {{ $labels.service }}."
          runbook: docs/alerts.md#sidecardrift

      - alert: SidecarScoresNotPredictive
        # No score is shown to beat chance, though there are 30 labels of each kind.
        expr: |
          max by (service, model) (sidecar_auroc_low) <= 0.5
          and min by (service, model) (sidecar_labelled_answers) >= 30
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "No score tells the wrong answers of {{ $labels.service }} from the right ones."
          runbook: docs/alerts.md#sidecarscoresnotpredictive

      - alert: SidecarCalibrationStale
        # A worker refits every calibration at least hourly.
        expr: time() - min(sidecar_calibration_timestamp_seconds) > 2 * 3600
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: A calibration has not been refitted for two hours.
          runbook: docs/alerts.md#sidecarcalibrationstale

  - name: sidecar-pipeline
    rules:
      - alert: SidecarDown
        expr: absent(sidecar_build_info)
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: Prometheus reaches no sidecar.
          runbook: docs/alerts.md#sidecardown

      - alert: SidecarSilent
        # It also fires for a sidecar that has never had an answer, and so has no counters.
        expr: count(sidecar_build_info) unless sum(service_model:sidecar_settled:increase10m) > 0
        for: 20m
        labels:
          severity: warning
        annotations:
          summary: The sidecar runs, but has scored no answer for at least 20 minutes.
          runbook: docs/alerts.md#sidecarsilent

      - alert: SidecarDatabaseDown
        expr: sidecar_database_up == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} cannot read its database."
          runbook: docs/alerts.md#sidecardatabasedown

      - alert: SidecarTaskFailing
        # A database outage fails every task, and has its own alert.
        expr: sidecar_task_up == 0 unless on (job, instance) sidecar_database_up == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The task {{ $labels.task }} keeps failing on {{ $labels.instance }}."
          runbook: docs/alerts.md#sidecartaskfailing

      - alert: SidecarConsumerLagHigh
        # Each replica reports its own partitions.
        expr: sum by (topic) (sidecar_consumer_lag_messages) > 1000
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanize }} messages wait in {{ $labels.topic }}."
          runbook: docs/alerts.md#sidecarconsumerlaghigh

      - alert: SidecarQueueStuck
        # Jobs expire after 15 minutes, so age alone misses a dead worker on a quiet queue.
        expr: |
          max(sidecar_queue_age_seconds) > 600
          or max(sidecar_queue_age_seconds) > 120
            unless sum(increase(sidecar_jobs_total{outcome="done"}[10m])) > 0
        for: 3m
        labels:
          severity: warning
        annotations:
          summary: "The oldest resampling job has waited {{ $value | humanizeDuration }}."
          runbook: docs/alerts.md#sidecarqueuestuck

      - alert: SidecarDeadLetters
        # Read from the database, since a process can end before its counter is scraped.
        expr: time() - max(sidecar_last_dead_letter_timestamp_seconds) < 30 * 60
        labels:
          severity: warning
        annotations:
          summary: Input was set aside as a dead letter in the last 30 minutes.
          runbook: docs/alerts.md#sidecardeadletters

      - alert: SidecarNotificationsStuck
        expr: max by (channel) (sidecar_outbox_age_seconds) > 600
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Notifications to the {{ $labels.channel }} channel have waited {{ $value | humanizeDuration }}."
          runbook: docs/alerts.md#sidecarnotificationsstuck
