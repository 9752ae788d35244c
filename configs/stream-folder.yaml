# Watches a folder until Ctrl-C. Run it with: ewabeam run configs/stream-folder.yaml
job: stream
input: samples/*.csv
output: out/stream/
state: out/stream-state/
key: sensor
time: ts
value: temp
halflife: 15min
wait: 1s
