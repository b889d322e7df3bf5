"""MQTT: broker addresses, the daemon's client, and the embedded broker."""
