# Bare numbers from MQTT, one series for each topic. Needs: pip install '.[mqtt]'
# Try it with: mosquitto_pub -q 1 -t home/hall/temp -m 20.5
job: stream
input: mqtt://localhost:1883/home/+/temp
output: out/mqtt/
state: out/mqtt-state/
key_from_message: true
halflife: 10min
wait: 0
# For a broker that wants a login (and mqtts:// above, for TLS):
# source_option:
#   username: ewabeam
#   password: ${MQTT_PASSWORD}
