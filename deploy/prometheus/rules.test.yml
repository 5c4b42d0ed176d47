# promtool test rules rules.test.yml
rule_files:
  - rules.yml

evaluation_interval: 1m

tests:
  - name: the flagged share is taken over all replicas, service by service
    interval: 1m
    input_series:
      - series: 'sidecar_settled_total{service="clinic", model="small", coverage="covered", instance="a"}'
        values: 0+10x40
      - series: 'sidecar_flagged_total{service="clinic", model="small", instance="a"}'
        values: 0+1x40
      - series: 'sidecar_settled_total{service="clinic", model="small", coverage="covered", instance="b"}'
        values: 0+10x40
      - series: 'sidecar_flagged_total{service="clinic", model="small", instance="b"}'
        values: 0+9x40
      - series: 'sidecar_settled_total{service="shop", model="small", coverage="covered", instance="a"}'
        values: 0+90x40
      - series: 'sidecar_flagged_total{service="shop", model="small", instance="a"}'
        values: 0+9x40
      - series: 'sidecar_settled_total{service="shop", model="small", coverage="covered", instance="b"}'
        values: 0+10x40
      - series: 'sidecar_flagged_total{service="shop", model="small", instance="b"}'
        values: 0+9x40
    alert_rule_test:
      - {eval_time: 3m, alertname: SidecarFlaggedShareHigh, exp_alerts: []}
      - eval_time: 30m
        alertname: SidecarFlaggedShareHigh
        exp_alerts:
          - exp_labels: {severity: warning, service: clinic, model: small}
            exp_annotations:
              summary: 50% of the answers of clinic are flagged.
              runbook: docs/alerts.md#sidecarflaggedsharehigh

  - name: a burst counts though its counters are born above zero, and then passes
    interval: 1m
    input_series:
      - series: 'sidecar_settled_total{service="clinic", model="small", coverage="covered", instance="a"}'
        values: _x20 50x30
      - series: 'sidecar_flagged_total{service="clinic", model="small", instance="a"}'
        values: _x20 40x30
    alert_rule_test:
      - eval_time: 26m
        alertname: SidecarFlaggedShareHigh
        exp_alerts:
          - exp_labels: {severity: warning, service: clinic, model: small}
            exp_annotations:
              summary: 80% of the answers of clinic are flagged.
              runbook: docs/alerts.md#sidecarflaggedsharehigh
      - {eval_time: 31m, alertname: SidecarFlaggedShareHigh, exp_alerts: []}

  - name: a handful of flagged answers is no alarm
    interval: 1m
    input_series:
      - series: 'sidecar_settled_total{service="clinic", model="small", coverage="covered", instance="a"}'
        values: 0+1x40
      - series: 'sidecar_flagged_total{service="clinic", model="small", instance="a"}'
        values: 0+1x40
    alert_rule_test:
      - {eval_time: 30m, alertname: SidecarFlaggedShareHigh, exp_alerts: []}

  - name: missed scrapes do not bring old flags back
    interval: 1m
    input_series:
      - series: 'sidecar_settled_total{service="clinic", model="small", coverage="covered", instance="a"}'
        values: 1000+10x19 stale _ _ 1230+10x30
      - series: 'sidecar_flagged_total{service="clinic", model="small", instance="a"}'
        values: 900x19 stale _ _ 900x30
    alert_rule_test:
      - {eval_time: 15m, alertname: SidecarFlaggedShareHigh, exp_alerts: []}
      - {eval_time: 26m, alertname: SidecarFlaggedShareHigh, exp_alerts: []}
      - {eval_time: 32m, alertname: SidecarFlaggedShareHigh, exp_alerts: []}
      - {eval_time: 36m, alertname: SidecarFlaggedShareHigh, exp_alerts: []}

  - name: a restart does not hide a burst
    interval: 1m
    input_series:
      - series: 'sidecar_settled_total{service="clinic", model="small", coverage="covered", instance="a"}'
        values: 1000x19 100x20
      - series: 'sidecar_flagged_total{service="clinic", model="small", instance="a"}'
        values: 100x19 60x20
    alert_rule_test:
      - {eval_time: 19m, alertname: SidecarFlaggedShareHigh, exp_alerts: []}
      - eval_time: 26m
        alertname: SidecarFlaggedShareHigh
        exp_alerts:
          - exp_labels: {severity: warning, service: clinic, model: small}
            exp_annotations:
              summary: 60% of the answers of clinic are flagged.
              runbook: docs/alerts.md#sidecarflaggedsharehigh

  - name: coverage falls when an app stops recording its tools
    interval: 1m
    input_series:
      - series: 'sidecar_settled_total{service="clinic", model="small", coverage="covered", instance="a"}'
        values: 0+10x120 1201+1x60
      - series: 'sidecar_settled_total{service="clinic", model="small", coverage="not_recorded", instance="a"}'
        values: 0x120 9+9x60
    alert_rule_test:
      - {eval_time: 119m, alertname: SidecarCoverageFalling, exp_alerts: []}
      - eval_time: 150m
        alertname: SidecarCoverageFalling
        exp_alerts:
          - exp_labels: {severity: warning, service: clinic, model: small}
            exp_annotations:
              summary: Only 10% of the answers of clinic can be judged.
              runbook: docs/alerts.md#sidecarcoveragefalling

  - name: coverage that was always low is not falling
    interval: 1m
    input_series:
      - series: 'sidecar_settled_total{service="clinic", model="small", coverage="covered", instance="a"}'
        values: 0+1x90
      - series: 'sidecar_settled_total{service="clinic", model="small", coverage="not_recorded", instance="a"}'
        values: 0+9x90
    alert_rule_test:
      - {eval_time: 80m, alertname: SidecarCoverageFalling, exp_alerts: []}

  - name: one code surges against its own past, and ends once it is the usual
    interval: 1m
    input_series:
      - series: 'sidecar_settled_total{service="shop", model="small", coverage="covered", instance="a"}'
        values: 0+20x400
      - series: 'sidecar_findings_total{service="shop", model="small", code="failed_call", instance="a"}'
        values: 0+1x180 190+10x219
      - series: 'sidecar_findings_total{service="shop", model="small", code="unsupported_value", instance="a"}'
        values: 0+12x400
      - series: 'sidecar_settled_total{service="clinic", model="small", coverage="covered", instance="a"}'
        values: 0+20x400
      - series: 'sidecar_findings_total{service="clinic", model="small", code="failed_call", instance="a"}'
        values: 0+10x400
    alert_rule_test:
      - {eval_time: 179m, alertname: SidecarFindingSurge, exp_alerts: []}
      - eval_time: 215m
        alertname: SidecarFindingSurge
        exp_alerts:
          - exp_labels: {severity: warning, service: shop, code: failed_call}
            exp_annotations:
              summary: 50% of the answers of shop have the finding failed_call, far more than usual.
              runbook: docs/alerts.md#sidecarfindingsurge
      - {eval_time: 400m, alertname: SidecarFindingSurge, exp_alerts: []}

  - name: a new model's surge of a code that had no series is set against the service's past
    interval: 1m
    input_series:
      - series: 'sidecar_settled_total{service="shop", model="small", coverage="covered", instance="a"}'
        values: 0+20x120 2400x60
      - series: 'sidecar_settled_total{service="shop", model="large", coverage="covered", instance="a"}'
        values: _x121 20+20x60
      - series: 'sidecar_findings_total{service="shop", model="large", code="failed_call", instance="a"}'
        values: _x121 4+4x60
    alert_rule_test:
      - eval_time: 150m
        alertname: SidecarFindingSurge
        exp_alerts:
          - exp_labels: {severity: warning, service: shop, code: failed_call}
            exp_annotations:
              summary: 20% of the answers of shop have the finding failed_call, far more than usual.
              runbook: docs/alerts.md#sidecarfindingsurge

  - name: more traffic, a small rise, a handful of answers and a short past are no surge
    interval: 1m
    input_series:
      - series: 'sidecar_settled_total{service="busy", model="small", coverage="covered", instance="a"}'
        values: 0+20x120 2600+200x60
      - series: 'sidecar_findings_total{service="busy", model="small", code="failed_call", instance="a"}'
        values: 0+2x120 260+20x60
      - series: 'sidecar_settled_total{service="steady", model="small", coverage="covered", instance="a"}'
        values: 0+1000x180
      - series: 'sidecar_findings_total{service="steady", model="small", code="failed_call", instance="a"}'
        values: 0+100x120 12150+150x60
      - series: 'sidecar_settled_total{service="quiet", model="small", coverage="covered", instance="a"}'
        values: 0+2x180
      - series: 'sidecar_findings_total{service="quiet", model="small", code="failed_call", instance="a"}'
        values: 0x120 0+0.25x60
      - series: 'sidecar_settled_total{service="new", model="small", coverage="covered", instance="a"}'
        values: _x100 0+1x40 60+20x40
      - series: 'sidecar_findings_total{service="new", model="small", code="failed_call", instance="a"}'
        values: _x100 0x40 20+20x40
    alert_rule_test:
      - {eval_time: 150m, alertname: SidecarFindingSurge, exp_alerts: []}
      - {eval_time: 170m, alertname: SidecarFindingSurge, exp_alerts: []}

  - name: logprobs that go are missed, and those that never came are not
    interval: 1m
    input_series:
      - series: 'sidecar_settled_total{service="clinic", model="small", coverage="covered", instance="a"}'
        values: 0+10x160
      - series: 'sidecar_missing_scores_total{service="clinic", model="small", score="predictive_entropy", reason="no_logprobs", instance="a"}'
        values: 0x120 10+10x40
      - series: 'sidecar_settled_total{service="shop", model="small", coverage="covered", instance="a"}'
        values: 0+10x160
      - series: 'sidecar_missing_scores_total{service="shop", model="small", score="predictive_entropy", reason="no_logprobs", instance="a"}'
        values: 0+10x160
    alert_rule_test:
      - {eval_time: 120m, alertname: SidecarScoreLost, exp_alerts: []}
      - {eval_time: 150m, alertname: SidecarCoverageFalling, exp_alerts: []}
      - eval_time: 150m
        alertname: SidecarScoreLost
        exp_alerts:
          - exp_labels: {severity: warning, service: clinic, model: small, score: predictive_entropy}
            exp_annotations:
              summary: 100% of the answers of clinic now lack predictive_entropy.
              runbook: docs/alerts.md#sidecarscorelost

  - name: the error rate alerts only when its whole interval is over the target
    interval: 1m
    input_series:
      - series: 'sidecar_target_error_rate{service="clinic", model="small"}'
        values: 0.05x60
      - series: 'sidecar_error_rate{service="clinic", model="small", among="unflagged"}'
        values: 0.1x60
      - series: 'sidecar_error_rate_low{service="clinic", model="small", among="all"}'
        values: 0.2x60
      - series: 'sidecar_error_rate_low{service="clinic", model="small", among="unflagged", instance="a"}'
        values: 0.04x29 0.08x30
      - series: 'sidecar_error_rate_low{service="clinic", model="small", among="unflagged", instance="b"}'
        values: 0.04x29 0.08x30
    alert_rule_test:
      - {eval_time: 29m, alertname: SidecarErrorRateOverTarget, exp_alerts: []}
      - eval_time: 50m
        alertname: SidecarErrorRateOverTarget
        exp_alerts:
          - exp_labels: {severity: critical, service: clinic, model: small}
            exp_annotations:
              summary: At least 8% of the unflagged answers of clinic are wrong.
              runbook: docs/alerts.md#sidecarerrorrateovertarget

  - name: drift that lasts is reported once for all replicas
    interval: 1m
    input_series:
      - series: 'sidecar_drifted{service="clinic", model="small", score="sta_s", instance="a"}'
        values: 1x40
      - series: 'sidecar_drifted{service="clinic", model="small", score="sta_s", instance="b"}'
        values: 1x40
      - series: 'sidecar_drifted{service="clinic", model="small", score="p_correct", instance="a"}'
        values: 1x20 0x20
    alert_rule_test:
      - {eval_time: 20m, alertname: SidecarDrift, exp_alerts: []}
      - eval_time: 35m
        alertname: SidecarDrift
        exp_alerts:
          - exp_labels: {severity: warning, service: clinic, model: small, score: sta_s}
            exp_annotations:
              summary: sta_s has drifted for clinic.
              runbook: docs/alerts.md#sidecardrift

  - name: scores stop predicting when the last good one does
    interval: 1m
    input_series:
      - series: 'sidecar_auroc_low{service="clinic", model="small", score="sta_s"}'
        values: 0.4x90
      - series: 'sidecar_auroc_low{service="clinic", model="small", score="risk"}'
        values: 0.7x39 0.45x50
      - series: 'sidecar_labelled_answers{service="clinic", model="small", label="correct"}'
        values: 200x90
      - series: 'sidecar_labelled_answers{service="clinic", model="small", label="incorrect"}'
        values: 40x90
    alert_rule_test:
      - {eval_time: 39m, alertname: SidecarScoresNotPredictive, exp_alerts: []}
      - eval_time: 75m
        alertname: SidecarScoresNotPredictive
        exp_alerts:
          - exp_labels: {severity: warning, service: clinic, model: small}
            exp_annotations:
              summary: No score tells the wrong answers of clinic from the right ones.
              runbook: docs/alerts.md#sidecarscoresnotpredictive

  - name: few labelled errors say nothing against the scores
    interval: 1m
    input_series:
      - series: 'sidecar_auroc_low{service="clinic", model="small", score="sta_s"}'
        values: 0.3x40
      - series: 'sidecar_labelled_answers{service="clinic", model="small", label="correct"}'
        values: 200x40
      - series: 'sidecar_labelled_answers{service="clinic", model="small", label="incorrect"}'
        values: 5x40
    alert_rule_test:
      - {eval_time: 40m, alertname: SidecarScoresNotPredictive, exp_alerts: []}

  - name: a calibration goes stale
    interval: 1m
    input_series:
      - series: 'sidecar_calibration_timestamp_seconds{service="clinic", model="small"}'
        values: 0x140
    alert_rule_test:
      - {eval_time: 119m, alertname: SidecarCalibrationStale, exp_alerts: []}
      - eval_time: 140m
        alertname: SidecarCalibrationStale
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: A calibration has not been refitted for two hours.
              runbook: docs/alerts.md#sidecarcalibrationstale

  - name: the sidecar is down when its last replica is
    interval: 1m
    input_series:
      - series: 'sidecar_build_info{instance="a"}'
        values: 1x5 stale
      - series: 'sidecar_build_info{instance="b"}'
        values: 1x20 stale
    alert_rule_test:
      - {eval_time: 20m, alertname: SidecarDown, exp_alerts: []}
      - eval_time: 27m
        alertname: SidecarDown
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: Prometheus reaches no sidecar.
              runbook: docs/alerts.md#sidecardown
      - {eval_time: 27m, alertname: SidecarSilent, exp_alerts: []}

  - name: the sidecar falls silent
    interval: 1m
    input_series:
      - series: 'sidecar_build_info{instance="a"}'
        values: 1x70
      - series: 'sidecar_settled_total{service="clinic", model="small", coverage="covered", instance="a"}'
        values: 0+1x30 30x40
    alert_rule_test:
      - {eval_time: 30m, alertname: SidecarSilent, exp_alerts: []}
      - {eval_time: 50m, alertname: SidecarSilent, exp_alerts: []}
      - eval_time: 65m
        alertname: SidecarSilent
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The sidecar runs, but has scored no answer for at least 20 minutes.
              runbook: docs/alerts.md#sidecarsilent

  - name: a sidecar that never had an answer is silent
    interval: 1m
    input_series:
      - series: 'sidecar_build_info{instance="a"}'
        values: 1x30
    alert_rule_test:
      - eval_time: 25m
        alertname: SidecarSilent
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The sidecar runs, but has scored no answer for at least 20 minutes.
              runbook: docs/alerts.md#sidecarsilent

  - name: a database outage is one alert, and a task's own failure another
    interval: 1m
    input_series:
      - series: 'sidecar_database_up{instance="a"}'
        values: 1x9 0x9 1x10
      - series: 'sidecar_task_up{instance="a", task="kafka"}'
        values: 1x9 0x20
    alert_rule_test:
      - {eval_time: 12m, alertname: SidecarDatabaseDown, exp_alerts: []}
      - eval_time: 18m
        alertname: SidecarDatabaseDown
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations:
              summary: a cannot read its database.
              runbook: docs/alerts.md#sidecardatabasedown
      - {eval_time: 18m, alertname: SidecarTaskFailing, exp_alerts: []}
      - {eval_time: 28m, alertname: SidecarDatabaseDown, exp_alerts: []}
      - eval_time: 28m
        alertname: SidecarTaskFailing
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, task: kafka}
            exp_annotations:
              summary: The task kafka keeps failing on a.
              runbook: docs/alerts.md#sidecartaskfailing

  - name: lag adds up over replicas
    interval: 1m
    input_series:
      - series: 'sidecar_consumer_lag_messages{topic="otlp_spans", instance="a"}'
        values: 600x30
      - series: 'sidecar_consumer_lag_messages{topic="otlp_spans", instance="b"}'
        values: 0x14 600x15
    alert_rule_test:
      - {eval_time: 14m, alertname: SidecarConsumerLagHigh, exp_alerts: []}
      - eval_time: 28m
        alertname: SidecarConsumerLagHigh
        exp_alerts:
          - exp_labels: {severity: warning, topic: otlp_spans}
            exp_annotations:
              summary: 1.2k messages wait in otlp_spans.
              runbook: docs/alerts.md#sidecarconsumerlaghigh

  - name: a queue that no worker serves is stuck before its jobs expire
    interval: 1m
    input_series:
      - series: 'sidecar_queue_age_seconds{instance="a"}'
        values: 0+60x14
      - series: 'sidecar_jobs_total{outcome="done"}'
        values: 7x14
    alert_rule_test:
      - {eval_time: 2m, alertname: SidecarQueueStuck, exp_alerts: []}
      - eval_time: 7m
        alertname: SidecarQueueStuck
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The oldest resampling job has waited 7m 0s.
              runbook: docs/alerts.md#sidecarqueuestuck

  - name: a queue that moves is stuck only when it falls far behind
    interval: 1m
    input_series:
      - series: 'sidecar_queue_age_seconds{instance="a"}'
        values: 400x19 720x10
      - series: 'sidecar_queue_age_seconds{instance="b"}'
        values: 400x19 720x10
      - series: 'sidecar_jobs_total{outcome="done"}'
        values: 0+5x30
    alert_rule_test:
      - {eval_time: 19m, alertname: SidecarQueueStuck, exp_alerts: []}
      - eval_time: 25m
        alertname: SidecarQueueStuck
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The oldest resampling job has waited 12m 0s.
              runbook: docs/alerts.md#sidecarqueuestuck

  - name: one dead letter alerts for half an hour
    interval: 1m
    input_series:
      - series: 'sidecar_last_dead_letter_timestamp_seconds{instance="a"}'
        values: _x10 600x40
    alert_rule_test:
      - {eval_time: 9m, alertname: SidecarDeadLetters, exp_alerts: []}
      - eval_time: 11m
        alertname: SidecarDeadLetters
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Input was set aside as a dead letter in the last 30 minutes.
              runbook: docs/alerts.md#sidecardeadletters
      - {eval_time: 41m, alertname: SidecarDeadLetters, exp_alerts: []}

  - name: notifications are stuck on one channel
    interval: 1m
    input_series:
      - series: 'sidecar_outbox_age_seconds{channel="webhook"}'
        values: 0+60x20
      - series: 'sidecar_outbox_age_seconds{channel="kafka"}'
        values: 1x20
    alert_rule_test:
      - {eval_time: 10m, alertname: SidecarNotificationsStuck, exp_alerts: []}
      - eval_time: 20m
        alertname: SidecarNotificationsStuck
        exp_alerts:
          - exp_labels: {severity: warning, channel: webhook}
            exp_annotations:
              summary: Notifications to the webhook channel have waited 20m 0s.
              runbook: docs/alerts.md#sidecarnotificationsstuck

  - name: a worse release fires once for all replicas, and resolves when it is withdrawn
    interval: 1m
    input_series:
      - series: 'sidecar_release_worse{service="shop", kind="release", release="2.0", instance="a"}'
        values: 0x9 1x20 stale
      - series: 'sidecar_release_worse{service="shop", kind="release", release="2.0", instance="b"}'
        values: 0x9 1x20 stale
      - series: 'sidecar_release_worse{service="shop", kind="prompt", release="v7", instance="a"}'
        values: 0x40
    alert_rule_test:
      - {eval_time: 12m, alertname: SidecarReleaseWorse, exp_alerts: []}
      - eval_time: 20m
        alertname: SidecarReleaseWorse
        exp_alerts:
          - exp_labels: {severity: warning, service: shop, kind: release, release: "2.0"}
            exp_annotations:
              summary: The release 2.0 of shop is worse than the one before it.
              runbook: docs/alerts.md#sidecarreleaseworse
      - {eval_time: 33m, alertname: SidecarReleaseWorse, exp_alerts: []}
