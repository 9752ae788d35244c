"""Where a resumed run puts its rows: a folder, standard output or Kafka."""
