# promtool test rules ops/prometheus/alerts.test.yml
# The clock starts at 0, so a time in the past is negative.
rule_files: [alerts.yml]
evaluation_interval: 5m

tests:
  - name: losing the last tagger pages, and losing one of two does not
    interval: 1m
    input_series:
      - {series: 'finer_tagger_model_info{namespace="north",instance="a"}', values: 1x4 stale}
      - {series: 'finer_tagger_model_info{namespace="south",instance="b"}', values: 1x4 stale}
      - {series: 'finer_tagger_model_info{namespace="south",instance="c"}', values: 1x20}
    alert_rule_test:
      - {eval_time: 5m, alertname: FinerNoTagger}
      - eval_time: 10m
        alertname: FinerNoTagger
        exp_alerts:
          - exp_labels: {severity: critical, namespace: north}
            exp_annotations:
              summary: No tagger is serving a model.
              runbook: docs/runbook.md#finernotagger

  - name: a tagger that never came up pages, and one that waits for its first model does not
    interval: 1m
    input_series:
      - {series: 'up{job="finer-tagger",namespace="north"}', values: 0x20}
      - {series: 'up{job="finer-tagger",namespace="south"}', values: 1x20}
    alert_rule_test:
      - eval_time: 10m
        alertname: FinerNoTagger
        exp_alerts:
          - exp_labels: {severity: critical, namespace: north}
            exp_annotations:
              summary: No tagger is serving a model.
              runbook: docs/runbook.md#finernotagger

  - name: the tagger's errors page, and its callers' mistakes do not
    interval: 1m
    input_series:
      - {series: 'finer_tagger_requests_total{instance="a",code="OK"}', values: 0+90x20}
      - {series: 'finer_tagger_requests_total{instance="a",code="INTERNAL"}', values: 0+10x20}
      - {series: 'finer_tagger_requests_total{instance="b",code="OK"}', values: 0+999x20}
      - {series: 'finer_tagger_requests_total{instance="b",code="INTERNAL"}', values: 0+1x20}
      - {series: 'finer_tagger_requests_total{instance="b",code="INVALID_ARGUMENT"}', values: 0+500x20}
    alert_rule_test:
      - {eval_time: 5m, alertname: FinerTaggerErrors}
      - eval_time: 15m
        alertname: FinerTaggerErrors
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations:
              summary: Tagger a fails 10% of requests.
              runbook: docs/runbook.md#finertaggererrors

  - name: one failed note is told, and one that is too long is not
    interval: 1m
    input_series:
      - {series: 'finer_tagger_documents_total{instance="a",outcome="model_failed"}', values: 0x5 1x30}
      - {series: 'finer_tagger_documents_total{instance="a",outcome="too_long"}', values: 0+1x35}
    alert_rule_test:
      - {eval_time: 5m, alertname: FinerNotesFailing}
      - eval_time: 10m
        alertname: FinerNotesFailing
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, outcome: model_failed}
            exp_annotations:
              summary: The model at a has failed on notes.
              runbook: docs/runbook.md#finernotesfailing
      - {eval_time: 30m, alertname: FinerNotesFailing}

  - name: overload is judged over all of a site's taggers
    interval: 1m
    input_series:
      - {series: 'finer_tagger_requests_total{namespace="north",instance="a",code="OK"}', values: 0+80x20}
      - series: 'finer_tagger_requests_total{namespace="north",instance="b",code="RESOURCE_EXHAUSTED"}'
        values: 0+20x20
      - {series: 'finer_tagger_requests_total{namespace="south",instance="c",code="OK"}', values: 0+99x20}
      - series: 'finer_tagger_requests_total{namespace="south",instance="d",code="RESOURCE_EXHAUSTED"}'
        values: 0+1x20
    alert_rule_test:
      - {eval_time: 10m, alertname: FinerTaggerOverloaded}
      - eval_time: 20m
        alertname: FinerTaggerOverloaded
        exp_alerts:
          - exp_labels: {severity: warning, namespace: north}
            exp_annotations:
              summary: The taggers refuse 20% of requests as overload.
              runbook: docs/runbook.md#finertaggeroverloaded

  - name: slow live calls are told, and slow batch calls are not
    interval: 1m
    input_series:
      - {series: 'finer_tagger_request_duration_seconds_bucket{instance="a",priority="live",le="2.5"}', values: 0+90x30}
      - series: 'finer_tagger_request_duration_seconds_bucket{instance="a",priority="live",le="5.0"}'
        values: 0+100x30
      - series: 'finer_tagger_request_duration_seconds_bucket{instance="a",priority="live",le="+Inf"}'
        values: 0+100x30
      - {series: 'finer_tagger_request_duration_seconds_bucket{instance="b",priority="live",le="2.5"}', values: 0+99x30}
      - series: 'finer_tagger_request_duration_seconds_bucket{instance="b",priority="live",le="5.0"}'
        values: 0+100x30
      - series: 'finer_tagger_request_duration_seconds_bucket{instance="b",priority="live",le="+Inf"}'
        values: 0+100x30
      - {series: 'finer_tagger_request_duration_seconds_bucket{instance="b",priority="low",le="2.5"}', values: 0+0x30}
      - {series: 'finer_tagger_request_duration_seconds_bucket{instance="b",priority="low",le="5.0"}', values: 0+100x30}
      - series: 'finer_tagger_request_duration_seconds_bucket{instance="b",priority="low",le="+Inf"}'
        values: 0+100x30
    alert_rule_test:
      - {eval_time: 15m, alertname: FinerTaggerSlow}
      - eval_time: 25m
        alertname: FinerTaggerSlow
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: One live request in 20 at a takes over 2.5 seconds.
              runbook: docs/runbook.md#finertaggerslow

  - name: a release that stays unloadable
    interval: 1m
    input_series:
      - {series: 'finer_tagger_model_behind{instance="a"}', values: 1x30}
      - {series: 'finer_tagger_model_behind{instance="b"}', values: 0x30}
    alert_rule_test:
      - {eval_time: 5m, alertname: FinerTaggerBehind}
      - eval_time: 10m
        alertname: FinerTaggerBehind
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: Tagger a cannot load the promoted release.
              runbook: docs/runbook.md#finertaggerbehind

  - name: rules that stay broken are told, and a slip that was mended is not
    interval: 1m
    input_series:
      - {series: 'finer_tagger_rules_behind{instance="a"}', values: 1x30}
      - {series: 'finer_tagger_rules_behind{instance="b"}', values: 1 1 0x28}
    alert_rule_test:
      - {eval_time: 2m, alertname: FinerRulesRefused}
      - eval_time: 5m
        alertname: FinerRulesRefused
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: Tagger a cannot load the site's rules.
              runbook: docs/runbook.md#finerrulesrefused

  - name: two releases are told once a swap would have ended
    interval: 1m
    input_series:
      - {series: 'finer_tagger_model_info{namespace="north",instance="a",version="1"}', values: 1x30}
      - {series: 'finer_tagger_model_info{namespace="north",instance="b",version="2"}', values: 1x30}
      - {series: 'finer_tagger_model_info{namespace="south",instance="c",version="2"}', values: 1x30}
      - {series: 'finer_tagger_model_info{namespace="south",instance="d",version="2"}', values: 1x30}
    alert_rule_test:
      - {eval_time: 10m, alertname: FinerTaggersDisagree}
      - eval_time: 15m
        alertname: FinerTaggersDisagree
        exp_alerts:
          - exp_labels: {severity: warning, namespace: north}
            exp_annotations:
              summary: The taggers serve 2 different releases.
              runbook: docs/runbook.md#finertaggersdisagree

  - name: a fall from the GPU is told, and a CPU host is not
    interval: 1m
    input_series:
      - {series: 'finer_tagger_model_info{instance="a",device="cuda"}', values: 1x4 stale}
      - {series: 'finer_tagger_model_info{instance="a",device="cpu"}', values: _x5 1x20}
      - {series: 'finer_tagger_model_info{instance="b",device="cpu"}', values: 1x25}
    alert_rule_test:
      - {eval_time: 5m, alertname: FinerTaggerLostGpu}
      - eval_time: 10m
        alertname: FinerTaggerLostGpu
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: Tagger a has moved from the GPU to the CPU.
              runbook: docs/runbook.md#finertaggerlostgpu

  - name: the last two days page, and a plaintext tagger does not
    interval: 1m
    input_series:
      - {series: 'finer_tagger_certificate_expiry_timestamp_seconds{instance="a"}', values: 86400x10}
      - {series: 'finer_tagger_certificate_expiry_timestamp_seconds{instance="b"}', values: 864000x10}
      - {series: 'finer_tagger_certificate_expiry_timestamp_seconds{instance="c"}', values: 0x10}
    alert_rule_test:
      - {eval_time: 0m, alertname: FinerTaggerCertificateLapsing}
      - eval_time: 5m
        alertname: FinerTaggerCertificateLapsing
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations:
              summary: Callers will refuse the certificate of a within two days.
              runbook: docs/runbook.md#finertaggercertificatelapsing

  - name: half an hour without a link is told, and a restart of the aggregator is not
    interval: 1m
    input_series:
      - {series: 'finer_learner_connected{instance="a"}', values: 0x40}
      - {series: 'finer_learner_connected{instance="b"}', values: 0x10 1x30}
    alert_rule_test:
      - {eval_time: 25m, alertname: FinerLearnerDisconnected}
      - eval_time: 30m
        alertname: FinerLearnerDisconnected
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: Learner a cannot reach the aggregator.
              runbook: docs/runbook.md#finerlearnerdisconnected

  - name: a refusal is told, and sitting out is not
    interval: 1m
    input_series:
      - {series: 'finer_learner_declined_total{instance="a",reason="bad_plan"}', values: 0x5 1x10}
      - {series: 'finer_learner_declined_total{instance="a",reason="no_examples"}', values: 0+1x15}
      - {series: 'finer_learner_declined_total{instance="a",reason="no_budget"}', values: 0+1x15}
      - {series: 'finer_learner_declined_total{instance="a",reason="paused"}', values: 0+1x15}
      - {series: 'finer_learner_declined_total{instance="a",reason="outside_hours"}', values: 0+1x15}
    alert_rule_test:
      - {eval_time: 5m, alertname: FinerLearnerDeclining}
      - eval_time: 10m
        alertname: FinerLearnerDeclining
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, reason: bad_plan}
            exp_annotations:
              summary: "Learner a left a round: bad_plan."
              runbook: docs/runbook.md#finerlearnerdeclining

  - name: a private site restored from an old backup
    interval: 1m
    input_series:
      - {series: 'finer_learner_held_back{instance="a"}', values: 1x30}
      - {series: 'finer_learner_held_back{instance="b"}', values: 0x30}
    alert_rule_test:
      - {eval_time: 0m, alertname: FinerLearnerHeldBack}
      - eval_time: 5m
        alertname: FinerLearnerHeldBack
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: The privacy ledger of a is behind what it has spent.
              runbook: docs/runbook.md#finerlearnerheldback

  - name: a refused model
    interval: 1m
    input_series:
      - {series: 'finer_learner_gate_refusing{instance="a"}', values: 1x30}
      - {series: 'finer_learner_gate_refusing{instance="b"}', values: 0x30}
    alert_rule_test:
      - {eval_time: 0m, alertname: FinerGateRefusing}
      - eval_time: 5m
        alertname: FinerGateRefusing
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: The gate at a refused the newest model.
              runbook: docs/runbook.md#finergaterefusing

  - name: a gate that cannot tell
    interval: 1m
    input_series:
      - {series: 'finer_learner_gate_unverified{instance="a"}', values: 1x10}
      - {series: 'finer_learner_gate_unverified{instance="b"}', values: 0x10}
    alert_rule_test:
      - {eval_time: 0m, alertname: FinerGateUnverified}
      - eval_time: 5m
        alertname: FinerGateUnverified
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: The gate at a passed a model that it could not judge.
              runbook: docs/runbook.md#finergateunverified

  - name: types that cannot be verified
    interval: 1m
    input_series:
      - {series: 'finer_learner_unverified_types{instance="a"}', values: 3x10}
      - {series: 'finer_learner_unverified_types{instance="b"}', values: 0x10}
    alert_rule_test:
      - {eval_time: 0m, alertname: FinerTypesUnverified}
      - eval_time: 5m
        alertname: FinerTypesUnverified
        exp_alerts:
          - exp_labels: {severity: info, instance: a}
            exp_annotations:
              summary: a serves 3 types that its notes cannot verify.
              runbook: docs/runbook.md#finertypesunverified

  - name: a rebuilt release is told, and a counter's reset is not
    interval: 1m
    input_series:
      - {series: 'finer_learner_releases_rebuilt_total{instance="a"}', values: 0x5 1x10}
      - {series: 'finer_learner_releases_rebuilt_total{instance="b"}', values: 3x5 0x10}
    alert_rule_test:
      - {eval_time: 5m, alertname: FinerReleaseDamaged}
      - eval_time: 10m
        alertname: FinerReleaseDamaged
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: Learner a found a damaged release and rebuilt it.
              runbook: docs/runbook.md#finerreleasedamaged

  - name: the last two private rounds
    interval: 1m
    input_series:
      - {series: 'finer_learner_dp_rounds_left{instance="a",unit="patient"}', values: 2x20}
      - {series: 'finer_learner_dp_rounds_left{instance="b",unit="patient"}', values: 3x20}
    alert_rule_test:
      - {eval_time: 10m, alertname: FinerPrivacyBudgetLow}
      - eval_time: 15m
        alertname: FinerPrivacyBudgetLow
        exp_alerts:
          - exp_labels: {severity: info, instance: a, unit: patient}
            exp_annotations:
              summary: a has privacy budget for 2 more rounds.
              runbook: docs/runbook.md#finerprivacybudgetlow

  - name: manual promotion
    interval: 1m
    input_series:
      - {series: 'finer_learner_awaiting_promotion{instance="a"}', values: 1x70}
      - {series: 'finer_learner_awaiting_promotion{instance="b"}', values: 0x70}
    alert_rule_test:
      - {eval_time: 55m, alertname: FinerPromotionWaiting}
      - eval_time: 1h
        alertname: FinerPromotionWaiting
        exp_alerts:
          - exp_labels: {severity: info, instance: a}
            exp_annotations:
              summary: A release at a has passed the gate and waits for you.
              runbook: docs/runbook.md#finerpromotionwaiting

  - name: a pause, a pin and a rollback that nobody has lifted
    interval: 5m
    input_series:
      - {series: 'finer_learner_paused{instance="a"}', values: 1x580}
      - {series: 'finer_learner_paused{instance="b"}', values: 0x580}
      - {series: 'finer_learner_pinned{instance="b"}', values: 1x580}
      - {series: 'finer_learner_pinned{instance="c"}', values: 0x580}
      - {series: 'finer_aggregator_tasks_paused{instance="d"}', values: 1x580}
    alert_rule_test:
      - {eval_time: 47h, alertname: FinerLeftOnHold}
      - eval_time: 48h
        alertname: FinerLeftOnHold
        exp_alerts:
          - exp_labels: {severity: info, instance: a}
            exp_annotations:
              summary: a has been paused or pinned for two days.
              runbook: docs/runbook.md#finerleftonhold
          - exp_labels: {severity: info, instance: b}
            exp_annotations:
              summary: b has been paused or pinned for two days.
              runbook: docs/runbook.md#finerleftonhold
          - exp_labels: {severity: info, instance: d}
            exp_annotations:
              summary: d has been paused or pinned for two days.
              runbook: docs/runbook.md#finerleftonhold

  - name: two failed rounds are told, and one is not
    interval: 1m
    input_series:
      - {series: 'finer_aggregator_consecutive_failed_rounds', values: 1x14 2x10}
    alert_rule_test:
      - {eval_time: 10m, alertname: FinerRoundsFailing}
      - eval_time: 20m
        alertname: FinerRoundsFailing
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The last 2 rounds failed.
              runbook: docs/runbook.md#finerroundsfailing

  - name: a round past every deadline is told, and no round is not
    interval: 5m
    input_series:
      - {series: 'finer_aggregator_round_started_timestamp_seconds{instance="a"}', values: 1x80}
      - {series: 'finer_aggregator_round_started_timestamp_seconds{instance="b"}', values: 0x80}
    alert_rule_test:
      - {eval_time: 6h, alertname: FinerRoundStuck}
      - eval_time: 6h15m
        alertname: FinerRoundStuck
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: A round has run for over six hours.
              runbook: docs/runbook.md#finerroundstuck

  - name: a missed round is told, unless another is running or there is no schedule
    interval: 1m
    input_series:
      - {series: 'finer_aggregator_next_round_timestamp_seconds{instance="a"}', values: 60x30}
      - {series: 'finer_aggregator_round_started_timestamp_seconds{instance="a"}', values: 0x30}
      - {series: 'finer_aggregator_next_round_timestamp_seconds{instance="b"}', values: 60x30}
      - {series: 'finer_aggregator_round_started_timestamp_seconds{instance="b"}', values: 1x30}
      - {series: 'finer_aggregator_next_round_timestamp_seconds{instance="c"}', values: 0x30}
      - {series: 'finer_aggregator_round_started_timestamp_seconds{instance="c"}', values: 0x30}
    alert_rule_test:
      - {eval_time: 15m, alertname: FinerRoundOverdue}
      - eval_time: 25m
        alertname: FinerRoundOverdue
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: A scheduled round has not opened.
              runbook: docs/runbook.md#finerroundoverdue

  - name: a daily round that is 90 days off is told, and a monthly one that is 30 days off is not
    interval: 1m
    input_series:
      - {series: 'finer_aggregator_next_round_timestamp_seconds{instance="a"}', values: 7776000x30}
      - {series: 'finer_aggregator_schedule_wait_seconds{instance="a"}', values: 86400x30}
      - {series: 'finer_aggregator_next_round_timestamp_seconds{instance="b"}', values: 2592000x30}
      - {series: 'finer_aggregator_schedule_wait_seconds{instance="b"}', values: 2592000x30}
      - {series: 'finer_aggregator_next_round_timestamp_seconds{instance="c"}', values: 0x30}
      - {series: 'finer_aggregator_schedule_wait_seconds{instance="c"}', values: 0x30}
    alert_rule_test:
      - {eval_time: 0m, alertname: FinerRoundFarOff}
      - eval_time: 10m
        alertname: FinerRoundFarOff
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: The next round is further off than the schedule allows.
              runbook: docs/runbook.md#finerroundfaroff

  - name: a jump ahead and back is told once, for six hours
    interval: 5m
    input_series:
      - {series: 'finer_aggregator_clock_jumps_total{instance="a",direction="ahead"}', values: 0x2 1x90}
      - {series: 'finer_aggregator_clock_jumps_total{instance="a",direction="back"}', values: 0x3 1x89}
    alert_rule_test:
      - {eval_time: 10m, alertname: FinerClockJumped}
      - eval_time: 30m
        alertname: FinerClockJumped
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: The clock of a has jumped.
              runbook: docs/runbook.md#finerclockjumped
      - {eval_time: 7h, alertname: FinerClockJumped}

  - name: times that were stamped 90 days ahead silence nothing
    interval: 5m
    input_series:
      - {series: 'finer_aggregator_site_last_seen_timestamp_seconds{site="north"}', values: 7776000x300}
      - {series: 'finer_aggregator_last_backup_timestamp_seconds{instance="a"}', values: 7776000x300}
    alert_rule_test:
      - eval_time: 1h
        alertname: FinerSiteSilent
        exp_alerts:
          - exp_labels: {severity: warning, site: north}
            exp_annotations:
              summary: Site north has stopped calling.
              runbook: docs/runbook.md#finersitesilent
      - eval_time: 24h
        alertname: FinerBackupOld
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: a has no recent backup.
              runbook: docs/runbook.md#finerbackupold

  - name: a site that is gone or was never seen is told, and one that trains is not
    interval: 5m
    input_series:
      - {series: 'finer_aggregator_site_last_seen_timestamp_seconds{site="north"}', values: 1x75}
      - {series: 'finer_aggregator_site_last_seen_timestamp_seconds{site="south"}', values: 1x47 14400x27}
      - {series: 'finer_aggregator_site_waiting{site="south"}', values: 0x75}
      - {series: 'finer_aggregator_site_waiting{site="west"}', values: _x60 0x15}
    alert_rule_test:
      - {eval_time: 5h, alertname: FinerSiteSilent}
      - eval_time: 5h45m
        alertname: FinerSiteSilent
        exp_alerts:
          - exp_labels: {severity: warning, site: north}
            exp_annotations:
              summary: Site north has stopped calling.
              runbook: docs/runbook.md#finersitesilent
          - exp_labels: {severity: warning, site: west}
            exp_annotations:
              summary: Site west has stopped calling.
              runbook: docs/runbook.md#finersitesilent

  - name: a model that half refuse is told, and one refusal among four is not
    interval: 1m
    input_series:
      - {series: 'finer_aggregator_gate_verdicts{instance="a",verdict="rejected"}', values: 2x10}
      - {series: 'finer_aggregator_gate_verdicts{instance="a",verdict="accepted"}', values: 2x10}
      - {series: 'finer_aggregator_gate_verdicts{instance="b",verdict="rejected"}', values: 1x10}
      - {series: 'finer_aggregator_gate_verdicts{instance="b",verdict="accepted"}', values: 3x10}
      - {series: 'finer_aggregator_gate_verdicts{instance="c",verdict="rejected"}', values: 0x10}
      - {series: 'finer_aggregator_gate_verdicts{instance="c",verdict="accepted"}', values: 0x10}
    alert_rule_test:
      - {eval_time: 0m, alertname: FinerModelRefused}
      - eval_time: 5m
        alertname: FinerModelRefused
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: 2 sites refused the last polled model, and no more accepted it.
              runbook: docs/runbook.md#finermodelrefused

  - name: a model that the check set stopped, and one stopped long ago
    interval: 1m
    input_series:
      - {series: 'finer_aggregator_refused_models_total{instance="a",by="check_set"}', values: 0 0 1x8}
      - {series: 'finer_aggregator_refused_models_total{instance="b",by="check_set"}', values: 4x10}
    alert_rule_test:
      - {eval_time: 0m, alertname: FinerModelStopped}
      - eval_time: 5m
        alertname: FinerModelStopped
        exp_alerts:
          - exp_labels: {severity: info, instance: a, by: check_set}
            exp_annotations:
              summary: A model was withdrawn or left unpublished (check_set).
              runbook: docs/runbook.md#finermodelstopped

  - name: two withdrawn models in a row, and one
    interval: 1m
    input_series:
      - {series: 'finer_aggregator_consecutive_refused_models{instance="a"}', values: 2x10}
      - {series: 'finer_aggregator_consecutive_refused_models{instance="b"}', values: 1x10}
    alert_rule_test:
      - {eval_time: 0m, alertname: FinerRefusalsPersist}
      - eval_time: 5m
        alertname: FinerRefusalsPersist
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: 2 models have been withdrawn since sites last accepted one.
              runbook: docs/runbook.md#finerrefusalspersist

  - name: what was handed back, and what was lost
    interval: 1m
    input_series:
      - {series: 'finer_aggregator_recoveries_total{instance="a",kind="model"}', values: 0x5 1x10}
      - {series: 'finer_aggregator_lost_models_total{instance="b"}', values: 0x5 1x10}
    alert_rule_test:
      - {eval_time: 5m, alertname: FinerAggregatorRecovered}
      - eval_time: 10m
        alertname: FinerAggregatorRecovered
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: The aggregator's folder lacked something that the sites had seen.
              runbook: docs/runbook.md#fineraggregatorrecovered
          - exp_labels: {severity: warning, instance: b}
            exp_annotations:
              summary: The aggregator's folder lacked something that the sites had seen.
              runbook: docs/runbook.md#fineraggregatorrecovered

  - name: a model of 31 days is told, and one of 29 is not
    interval: 1m
    input_series:
      - {series: 'finer_aggregator_model_published_timestamp_seconds{instance="a"}', values: -2678400x70}
      - {series: 'finer_aggregator_model_published_timestamp_seconds{instance="b"}', values: -2505600x70}
    alert_rule_test:
      - {eval_time: 55m, alertname: FinerModelStale}
      - eval_time: 1h
        alertname: FinerModelStale
        exp_alerts:
          - exp_labels: {severity: info, instance: a}
            exp_annotations:
              summary: No model has been published for 30 days.
              runbook: docs/runbook.md#finermodelstale

  - name: a process that is down or gone is told, and a replaced pod or another program is not
    interval: 1m
    input_series:
      - {series: 'up{job="finer-tagger",instance="a"}', values: 0x30}
      - {series: 'up{job="finer-aggregator",instance="b"}', values: 1x2 stale}
      - {series: 'up{job="finer-learner",instance="c"}', values: 1x2 stale}
      - {series: 'up{job="finer-learner",instance="d"}', values: _x4 1x26}
      - {series: 'up{job="other",instance="e"}', values: 0x30}
    alert_rule_test:
      - {eval_time: 10m, alertname: FinerProcessDown}
      - eval_time: 20m
        alertname: FinerProcessDown
        exp_alerts:
          - exp_labels: {severity: warning, job: finer-tagger, instance: a}
            exp_annotations:
              summary: A process of finer-tagger does not answer.
              runbook: docs/runbook.md#finerprocessdown
          - exp_labels: {severity: warning, job: finer-aggregator}
            exp_annotations:
              summary: A process of finer-aggregator does not answer.
              runbook: docs/runbook.md#finerprocessdown

  - name: three restarts are told, and one is not
    interval: 1m
    input_series:
      - {series: 'process_start_time_seconds{job="finer-learner",instance="a"}', values: 1x4 2x4 3x4 4x4}
      - {series: 'process_start_time_seconds{job="finer-tagger",instance="b"}', values: 1x4 2x14}
    alert_rule_test:
      - {eval_time: 10m, alertname: FinerProcessRestarting}
      - eval_time: 15m
        alertname: FinerProcessRestarting
        exp_alerts:
          - exp_labels: {severity: warning, job: finer-learner, instance: a}
            exp_annotations:
              summary: a has started 3 times in half an hour.
              runbook: docs/runbook.md#finerprocessrestarting

  - name: an error on either side
    interval: 1m
    input_series:
      - {series: 'finer_learner_failures_total{instance="a",place="gate"}', values: 0x5 1x10}
      - {series: 'finer_aggregator_failures_total{instance="b",place="rounds"}', values: 0x5 1x10}
    alert_rule_test:
      - {eval_time: 5m, alertname: FinerErrorsLogged}
      - eval_time: 10m
        alertname: FinerErrorsLogged
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, place: gate}
            exp_annotations:
              summary: "a has logged errors in: gate."
              runbook: docs/runbook.md#finererrorslogged
          - exp_labels: {severity: warning, instance: b, place: rounds}
            exp_annotations:
              summary: "b has logged errors in: rounds."
              runbook: docs/runbook.md#finererrorslogged

  - name: under 4 GiB on either side
    interval: 1m
    input_series:
      - {series: 'finer_learner_disk_free_bytes{instance="a"}', values: 1073741824x20}
      - {series: 'finer_aggregator_disk_free_bytes{instance="b"}', values: 2147483648x20}
      - {series: 'finer_learner_disk_free_bytes{instance="c"}', values: 5368709120x20}
    alert_rule_test:
      - {eval_time: 10m, alertname: FinerDiskLow}
      - eval_time: 15m
        alertname: FinerDiskLow
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: a has 1GiB of disk left.
              runbook: docs/runbook.md#finerdisklow
          - exp_labels: {severity: warning, instance: b}
            exp_annotations:
              summary: b has 2GiB of disk left.
              runbook: docs/runbook.md#finerdisklow

  - name: missed backups are told, and a daily one is not
    interval: 5m
    input_series:
      - {series: 'finer_learner_last_backup_timestamp_seconds{instance="a"}', values: -90000x290}
      - {series: 'finer_aggregator_last_backup_timestamp_seconds{instance="b"}', values: -90000x290}
      - {series: 'finer_learner_last_backup_timestamp_seconds{instance="c"}', values: -90000x12 3600x278}
    alert_rule_test:
      - {eval_time: 23h, alertname: FinerBackupOld}
      - eval_time: 24h
        alertname: FinerBackupOld
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: a has no recent backup.
              runbook: docs/runbook.md#finerbackupold
          - exp_labels: {severity: warning, instance: b}
            exp_annotations:
              summary: b has no recent backup.
              runbook: docs/runbook.md#finerbackupold

  - name: the charter's last 30 days, and after its end
    interval: 1m
    input_series:
      - {series: 'finer_learner_charter_expiry_timestamp_seconds{instance="a"}', values: 2505600x20}
      - {series: 'finer_aggregator_charter_expiry_timestamp_seconds{instance="b"}', values: 1x20}
      - {series: 'finer_learner_charter_expiry_timestamp_seconds{instance="c"}', values: 2678400x20}
    alert_rule_test:
      - {eval_time: 10m, alertname: FinerCharterExpiring}
      - eval_time: 15m
        alertname: FinerCharterExpiring
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: The charter at a has under 30 days left.
              runbook: docs/runbook.md#finercharterexpiring
          - exp_labels: {severity: warning, instance: b}
            exp_annotations:
              summary: The charter at b has under 30 days left.
              runbook: docs/runbook.md#finercharterexpiring

  - name: any certificate's last 14 days
    interval: 1m
    input_series:
      - series: 'finer_aggregator_certificate_expiry_timestamp_seconds{instance="a",member="north"}'
        values: 1123200x20
      - series: 'finer_aggregator_certificate_expiry_timestamp_seconds{instance="a",member="south"}'
        values: 1296000x20
      - {series: 'finer_learner_certificate_expiry_timestamp_seconds{instance="b"}', values: 1123200x20}
      - {series: 'finer_tagger_certificate_expiry_timestamp_seconds{instance="c"}', values: 1123200x20}
      - {series: 'finer_tagger_certificate_expiry_timestamp_seconds{instance="d"}', values: 0x20}
    alert_rule_test:
      - {eval_time: 10m, alertname: FinerCertificateExpiring}
      - eval_time: 15m
        alertname: FinerCertificateExpiring
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, member: north}
            exp_annotations:
              summary: The certificate of north has under 14 days left.
              runbook: docs/runbook.md#finercertificateexpiring
          - exp_labels: {severity: warning, instance: b}
            exp_annotations:
              summary: The certificate of b has under 14 days left.
              runbook: docs/runbook.md#finercertificateexpiring
          - exp_labels: {severity: warning, instance: c}
            exp_annotations:
              summary: The certificate of c has under 14 days left.
              runbook: docs/runbook.md#finercertificateexpiring
