# Alert rules for a job that runs with --metrics. The times suit sensors that report every minute.
groups:
  - name: ewabeam-job
    rules:
      - alert: EwabeamDown
        expr: up{job="ewabeam"} == 0
        for: 2m
        annotations:
          summary: The stream at {{ $labels.instance }} does not answer.

      - alert: EwabeamSourceDown
        expr: ewabeam_source_up == 0
        for: 2m
        annotations:
          summary: Something keeps rows from coming. The job's standard error says what.

      - alert: EwabeamSavesNothing
        expr: time() - ewabeam_last_commit_timestamp_seconds > 15 * 60
        annotations:
          summary: No commit for {{ $value | humanizeDuration }}. No rows come, or the output is held up.

      - alert: EwabeamFallsBehind
        expr: ewabeam_lag_messages > 10000 and deriv(ewabeam_lag_messages[10m]) > 0
        for: 10m
        annotations:
          summary: "{{ $value | humanize }} messages wait, and the backlog grows."

      - alert: EwabeamRejectsRows
        expr: rate(ewabeam_rows_rejected_total[15m]) > 0.01 * rate(ewabeam_rows_read_total[15m])
        for: 15m
        annotations:
          summary: Over 1% of the rows are rejected. The rejects file says why.

  - name: ewabeam-sensors
    rules:
      - alert: SensorOutOfRange
        expr: ewabeam_alert == 1
        annotations:
          summary: "{{ $labels.column }} is outside the range of its --alert."

      - alert: SensorSilent
        expr: time() - ewabeam_last_reading_timestamp_seconds > 30 * 60
        annotations:
          summary: No reading for {{ $value | humanizeDuration }}.
