"""The jobs behind the `ewabeam` command: readers, writers, batch, ETL and stream."""
