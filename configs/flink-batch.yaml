# The batch job on a Flink cluster. Without the flink_master line, it starts an embedded Flink.
#   FLINK_MASTER=localhost:8081 ewabeam run configs/flink-batch.yaml
job: batch
input: samples/sensors.csv
output: out/sensors
key: sensor
time: ts
value: temp
halflife: 15min
runner: flink
beam:
  - flink_master=${FLINK_MASTER}
  - parallelism=2
