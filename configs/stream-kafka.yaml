# From one Kafka topic to another, exactly once. Needs: pip install '.[kafka]'
# Messages look like {"ts": "2025-03-01T00:00:00Z", "sensor": "boiler", "temp": 58.4}
job: stream
input: kafka://localhost:9092/readings
output: kafka://localhost:9092/averages
state: out/kafka-state/
key: sensor
time: ts
value: temp
stats: [ewa, zscore, count]
expire: 30d
# For a broker that wants a login:
# source_option: &login
#   security.protocol: SASL_SSL
#   sasl.mechanism: PLAIN
#   sasl.username: ewabeam
#   sasl.password: ${KAFKA_PASSWORD}
# sink_option: *login
