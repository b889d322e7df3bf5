"""Many workers on one NATS cluster, which does all the distributed work. `plan` and `servers` need no nats-py."""
