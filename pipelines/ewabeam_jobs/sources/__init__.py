"""Where a resumed run takes its rows from: files, standard input, Kafka and MQTT."""
