# Folds what is new and exits, so it suits cron. Run it with: ewabeam run configs/etl.yaml
job: etl
input: samples/*.csv
output: out/etl/
state: out/etl-state/
key: sensor
time: ts
value: temp
beta: 0.9
