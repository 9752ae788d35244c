# Events for a freezer that warms up or stops. Run it with: ewabeam run configs/alerts.yaml
# As an etl or stream job, the same rules give the same events.
job: batch
input: samples/alerts/freezers.csv
output: out/freezers.csv
events: out/freezer-events.jsonl
key: sensor
value: temp
stats: [ewa, drift]
alert:
  temp_drift: "-3:3"
  temp_ewa: ":-17"
alert_after: 3
silent: 30min
