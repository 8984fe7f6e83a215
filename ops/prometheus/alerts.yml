# One file for hospitals and the aggregator: a rule whose metrics are absent stays quiet.
# An age is taken with abs(), so that a time stamped by a clock that was ahead silences nothing.
# Taggers with the same `namespace` label, or with none, count as one site's.
groups:
  - name: finer-tagging
    rules:
      # Looks back a day, because a deleted pod leaves no target that could be down.
      - alert: FinerNoTagger
        expr: |
          group by (namespace) (last_over_time(finer_tagger_model_info[1d]))
            unless group by (namespace) (finer_tagger_model_info)
          or max by (namespace) (up{job="finer-tagger"}) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No tagger is serving a model.
          runbook: docs/runbook.md#finernotagger

      - alert: FinerTaggerErrors
        expr: |
          sum by (namespace, instance) (rate(finer_tagger_requests_total{code=~"INTERNAL|UNAVAILABLE"}[5m]))
            / sum by (namespace, instance) (rate(finer_tagger_requests_total[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Tagger {{ $labels.instance }} fails {{ $value | humanizePercentage }} of requests.
          runbook: docs/runbook.md#finertaggererrors

      - alert: FinerNotesFailing
        expr: increase(finer_tagger_documents_total{outcome="model_failed"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: The model at {{ $labels.instance }} has failed on notes.
          runbook: docs/runbook.md#finernotesfailing

      - alert: FinerTaggerOverloaded
        expr: |
          sum by (namespace) (rate(finer_tagger_requests_total{code="RESOURCE_EXHAUSTED"}[5m]))
            / sum by (namespace) (rate(finer_tagger_requests_total[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The taggers refuse {{ $value | humanizePercentage }} of requests as overload.
          runbook: docs/runbook.md#finertaggeroverloaded

      - alert: FinerTaggerSlow
        expr: |
          histogram_quantile(0.95, sum by (namespace, instance, le) (
            rate(finer_tagger_request_duration_seconds_bucket{priority="live"}[5m])
          )) > 2.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: One live request in 20 at {{ $labels.instance }} takes over 2.5 seconds.
          runbook: docs/runbook.md#finertaggerslow

      - alert: FinerTaggerBehind
        expr: finer_tagger_model_behind == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Tagger {{ $labels.instance }} cannot load the promoted release.
          runbook: docs/runbook.md#finertaggerbehind

      - alert: FinerTaggersDisagree
        expr: count by (namespace) (group by (namespace, version) (finer_tagger_model_info)) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The taggers serve {{ $value }} different releases.
          runbook: docs/runbook.md#finertaggersdisagree

      - alert: FinerRulesRefused
        expr: finer_tagger_rules_behind == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Tagger {{ $labels.instance }} cannot load the site's rules.
          runbook: docs/runbook.md#finerrulesrefused

      - alert: FinerTaggerLostGpu
        expr: |
          group by (namespace, instance) (finer_tagger_model_info{device="cpu"})
            and group by (namespace, instance) (last_over_time(finer_tagger_model_info{device="cuda"}[1d]))
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Tagger {{ $labels.instance }} has moved from the GPU to the CPU.
          runbook: docs/runbook.md#finertaggerlostgpu

      - alert: FinerTaggerCertificateLapsing
        expr: (finer_tagger_certificate_expiry_timestamp_seconds > 0) - time() < 2 * 86400
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Callers will refuse the certificate of {{ $labels.instance }} within two days.
          runbook: docs/runbook.md#finertaggercertificatelapsing

  - name: finer-learning
    rules:
      - alert: FinerLearnerDisconnected
        expr: finer_learner_connected == 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Learner {{ $labels.instance }} cannot reach the aggregator.
          runbook: docs/runbook.md#finerlearnerdisconnected

      - alert: FinerLearnerDeclining
        expr: |
          increase(finer_learner_declined_total{reason!~"no_examples|no_budget|paused|outside_hours"}[6h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Learner {{ $labels.instance }} left a round: {{ $labels.reason }}."
          runbook: docs/runbook.md#finerlearnerdeclining

      - alert: FinerLearnerHeldBack
        expr: finer_learner_held_back == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The privacy ledger of {{ $labels.instance }} is behind what it has spent.
          runbook: docs/runbook.md#finerlearnerheldback

      - alert: FinerGateRefusing
        expr: finer_learner_gate_refusing == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The gate at {{ $labels.instance }} refused the newest model.
          runbook: docs/runbook.md#finergaterefusing

      - alert: FinerGateUnverified
        expr: finer_learner_gate_unverified == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The gate at {{ $labels.instance }} passed a model that it could not judge.
          runbook: docs/runbook.md#finergateunverified

      - alert: FinerTypesUnverified
        expr: finer_learner_unverified_types > 0
        for: 5m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.instance }} serves {{ $value }} types that its notes cannot verify."
          runbook: docs/runbook.md#finertypesunverified

      - alert: FinerReleaseDamaged
        expr: increase(finer_learner_releases_rebuilt_total[6h]) > 0
        labels: {severity: warning}
        annotations:
          summary: Learner {{ $labels.instance }} found a damaged release and rebuilt it.
          runbook: docs/runbook.md#finerreleasedamaged

      - alert: FinerPrivacyBudgetLow
        expr: finer_learner_dp_rounds_left <= 2
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.instance }} has privacy budget for {{ $value }} more rounds."
          runbook: docs/runbook.md#finerprivacybudgetlow

      - alert: FinerPromotionWaiting
        expr: finer_learner_awaiting_promotion == 1
        for: 1h
        labels: {severity: info}
        annotations:
          summary: A release at {{ $labels.instance }} has passed the gate and waits for you.
          runbook: docs/runbook.md#finerpromotionwaiting

      - alert: FinerLeftOnHold
        expr: finer_learner_paused == 1 or finer_learner_pinned == 1 or finer_aggregator_tasks_paused == 1
        for: 2d
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.instance }} has been paused or pinned for two days."
          runbook: docs/runbook.md#finerleftonhold

  - name: finer-rounds
    rules:
      - alert: FinerRoundsFailing
        expr: finer_aggregator_consecutive_failed_rounds >= 2
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The last {{ $value }} rounds failed.
          runbook: docs/runbook.md#finerroundsfailing

      # Longer than all the default deadlines of a round together.
      - alert: FinerRoundStuck
        expr: abs(time() - (finer_aggregator_round_started_timestamp_seconds > 0)) > 6 * 3600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A round has run for over six hours.
          runbook: docs/runbook.md#finerroundstuck

      - alert: FinerRoundOverdue
        expr: |
          time() - (finer_aggregator_next_round_timestamp_seconds > 0) > 900
            unless finer_aggregator_round_started_timestamp_seconds > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A scheduled round has not opened.
          runbook: docs/runbook.md#finerroundoverdue

      # The wait comes from the cron line, so a monthly schedule is no alarm.
      - alert: FinerRoundFarOff
        expr: |
          finer_aggregator_next_round_timestamp_seconds - time() > finer_aggregator_schedule_wait_seconds + 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The next round is further off than the schedule allows.
          runbook: docs/runbook.md#finerroundfaroff

      - alert: FinerClockJumped
        expr: sum without (direction) (increase(finer_aggregator_clock_jumps_total[6h])) > 0
        labels: {severity: warning}
        annotations:
          summary: The clock of {{ $labels.instance }} has jumped.
          runbook: docs/runbook.md#finerclockjumped

      # A site is silent while it trains, for up to four hours by default. Every site has a site_waiting.
      - alert: FinerSiteSilent
        expr: |
          abs(time() - finer_aggregator_site_last_seen_timestamp_seconds) > 5 * 3600
          or finer_aggregator_site_waiting unless finer_aggregator_site_last_seen_timestamp_seconds
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Site {{ $labels.site }} has stopped calling.
          runbook: docs/runbook.md#finersitesilent

      - alert: FinerModelRefused
        expr: |
          (finer_aggregator_gate_verdicts{verdict="rejected"} > 0)
            >= ignoring (verdict) finer_aggregator_gate_verdicts{verdict="accepted"}
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} sites refused the last polled model, and no more accepted it."
          runbook: docs/runbook.md#finermodelrefused

      - alert: FinerModelStopped
        expr: increase(finer_aggregator_refused_models_total[6h]) > 0
        labels: {severity: info}
        annotations:
          summary: A model was withdrawn or left unpublished ({{ $labels.by }}).
          runbook: docs/runbook.md#finermodelstopped

      - alert: FinerRefusalsPersist
        expr: finer_aggregator_consecutive_refused_models >= 2
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} models have been withdrawn since sites last accepted one."
          runbook: docs/runbook.md#finerrefusalspersist

      - alert: FinerAggregatorRecovered
        expr: |
          sum without (kind) (increase(finer_aggregator_recoveries_total[6h])) > 0
            or increase(finer_aggregator_lost_models_total[6h]) > 0
        labels: {severity: warning}
        annotations:
          summary: The aggregator's folder lacked something that the sites had seen.
          runbook: docs/runbook.md#fineraggregatorrecovered

      - alert: FinerModelStale
        expr: abs(time() - finer_aggregator_model_published_timestamp_seconds) > 30 * 86400
        for: 1h
        labels: {severity: info}
        annotations:
          summary: No model has been published for 30 days.
          runbook: docs/runbook.md#finermodelstale

  - name: finer-hosts
    rules:
      - alert: FinerProcessDown
        expr: |
          up{job=~"finer-(aggregator|learner|tagger)"} == 0
          or group by (namespace, job) (last_over_time(up{job=~"finer-(aggregator|learner)"}[1d]))
            unless group by (namespace, job) (up)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A process of {{ $labels.job }} does not answer.
          runbook: docs/runbook.md#finerprocessdown

      - alert: FinerProcessRestarting
        expr: changes(process_start_time_seconds{job=~"finer-(aggregator|learner|tagger)"}[30m]) >= 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has started {{ $value }} times in half an hour."
          runbook: docs/runbook.md#finerprocessrestarting

      - alert: FinerErrorsLogged
        expr: |
          increase(finer_learner_failures_total[1h]) > 0 or increase(finer_aggregator_failures_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has logged errors in: {{ $labels.place }}."
          runbook: docs/runbook.md#finererrorslogged

      - alert: FinerDiskLow
        expr: (finer_learner_disk_free_bytes or finer_aggregator_disk_free_bytes) < 4 * 2^30
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has {{ $value | humanize1024 }}B of disk left."
          runbook: docs/runbook.md#finerdisklow

      # The wait gives a new member, whose time is 0, a day for its first backup.
      - alert: FinerBackupOld
        expr: |
          abs(time() - (finer_learner_last_backup_timestamp_seconds or finer_aggregator_last_backup_timestamp_seconds))
            > 86400
        for: 1d
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has no recent backup."
          runbook: docs/runbook.md#finerbackupold

      - alert: FinerCharterExpiring
        expr: |
          (finer_learner_charter_expiry_timestamp_seconds or finer_aggregator_charter_expiry_timestamp_seconds)
            - time() < 30 * 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The charter at {{ $labels.instance }} has under 30 days left.
          runbook: docs/runbook.md#finercharterexpiring

      - alert: FinerCertificateExpiring
        expr: |
          (
            finer_aggregator_certificate_expiry_timestamp_seconds
            or finer_learner_certificate_expiry_timestamp_seconds
            or finer_tagger_certificate_expiry_timestamp_seconds > 0
          ) - time() < 14 * 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The certificate of {{ or $labels.member $labels.instance }} has under 14 days left.
          runbook: docs/runbook.md#finercertificateexpiring
