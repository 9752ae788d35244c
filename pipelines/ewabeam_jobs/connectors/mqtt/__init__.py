"""An MQTT subscription as a source."""
