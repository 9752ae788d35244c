# Kafka to a folder on a Flink cluster. Every task manager must have the output and the state
# mounted at the same paths. Ctrl-C takes a savepoint, and the same command goes on from it.
#   FLINK_MASTER=localhost:8081 KAFKA=localhost:9092 TOPIC=readings \
#       ewabeam run configs/flink-stream.yaml
job: stream
input: kafka://${KAFKA}/${TOPIC}
output: out/live
state: out/live-state
key: sensor
time: ts
value: temp
halflife: 15min
wait: 5s
runner: flink
beam:
  - flink_master=${FLINK_MASTER}
  - parallelism=2
  - checkpointing_interval=10000
