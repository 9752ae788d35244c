"""`--metrics`: a job's counts and each key's averages, for Prometheus."""
