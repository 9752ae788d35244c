"""The jobs on one machine: `batch`, and the commit loop that `etl` and `stream` share."""
