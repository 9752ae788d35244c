# A fast and a slow average for each sensor. Run it with: ewabeam run configs/batch.yaml
job: batch
input: samples/sensors.csv
output: out/sensors.parquet
key: sensor
time: ts
value: temp
halflife: [15min, 2h]
stats: [ewa, std, mean, count]
