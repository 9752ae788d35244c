"""The batch and stream jobs on Flink, and the batch job on any other Beam runner."""
