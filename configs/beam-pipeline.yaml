# Smooth as one step of a Beam YAML pipeline, which keeps the surprising readings. Run it with:
#   python -m apache_beam.yaml.main --yaml_pipeline_file configs/beam-pipeline.yaml
providers:
  - type: python
    config: {}
    transforms:
      Smooth: ewabeam.beam.yaml.Smooth

options:
  runner: FnApiRunner  # Beam's default runner would download Prism

pipeline:
  type: chain
  transforms:
    # ReadFromCsv does these three steps in one, but needs a pandas older than 3.
    - type: ReadFromText
      config:
        path: samples/sensors.csv
    - type: Filter
      name: SkipHeader
      config:
        language: python
        keep: not line.startswith("ts,")
    - type: MapToFields
      config:
        language: python
        fields:
          ts: {expression: 'line.split(",")[0]', output_type: string}
          sensor: {expression: 'line.split(",")[1]', output_type: string}
          temp: {expression: 'float(line.split(",")[2] or "nan")', output_type: number}

    - type: Smooth
      config:
        key: sensor
        time: ts
        value: temp
        beta: 0.9
        stats: [ewa, zscore]
        min_count: 20

    - type: Filter
      name: KeepSurprises
      config:
        language: python
        keep: abs(temp_zscore or 0) > 4
    - type: WriteToParquet
      config:
        path: out/surprises
        file_name_suffix: .parquet
