# Runs $TRACKERD_CONFIGS/$TRACKERD_NAME.toml, by default examples/plane.toml, beside its own broker.
name: trackerd

x-confined: &confined
  restart: unless-stopped
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  # Both save their state as they stop, which can outlast the default of 10 s.
  stop_grace_period: 40s
  logging:
    driver: json-file
    options: {max-size: 10m, max-file: "5"}

services:
  trackerd:
    <<: *confined
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    # Reaps the processes that a dead learner leaves.
    init: true
    command:
      - run
      - /etc/trackerd/${TRACKERD_NAME:-plane}.toml
      - --broker=mqtt://trackerd@mosquitto:1883
      - --state-dir=/var/lib/trackerd
      - --http=0.0.0.0:9464
      - --log-format=json
    environment:
      TRACKERD_PASSWORD_FILE: /run/secrets/trackerd
      TRACKERD_TOKEN_FILE: /run/secrets/token
    secrets: [trackerd, token]
    volumes:
      # The directory, since a mounted file keeps its old content when an editor replaces it.
      - ${TRACKERD_CONFIGS:-../examples}:/etc/trackerd:ro
      - state:/var/lib/trackerd
      - cache:/var/cache/trackerd
    ports: ["127.0.0.1:9464:9464"]
    # So that the broker stops last; the daemon waits for it by itself.
    depends_on: [mosquitto]

  mosquitto:
    <<: *confined
    image: eclipse-mosquitto:2.0
    user: mosquitto
    # Hashes the secrets, and moves the config's listener and files to where the container needs them.
    entrypoint:
      - sh
      - -euc
      - |
        umask 077
        for user in trackerd device viewer; do
          password=$$(cat /run/secrets/$$user)
          printf '%s:%s\n' $$user "$${password:?is empty for $$user}"
        done > /tmp/passwords
        mosquitto_passwd -U /tmp/passwords
        cat /mosquitto/config/mosquitto.acl > /tmp/mosquitto.acl
        sed -e '/^listener/s/ 127.0.0.1$$//' -e 's|/etc/mosquitto/|/tmp/|' -e 's|/var/lib/mosquitto/|/mosquitto/data/|' \
          /mosquitto/config/mosquitto.conf > /tmp/mosquitto.conf
        exec mosquitto -c /tmp/mosquitto.conf
    secrets: [trackerd, device, viewer]
    volumes:
      - ./mosquitto.conf:/mosquitto/config/mosquitto.conf:ro
      - ./mosquitto.acl:/mosquitto/config/mosquitto.acl:ro
      - broker:/mosquitto/data
    ports: ["127.0.0.1:1883:1883"]

# One password in each, and in the last the live page's token.
# They keep their owner and mode in the containers, whose users are not yours:
# make the files readable by all (644) and the directory private (700).
secrets:
  trackerd: {file: secrets/trackerd}
  device: {file: secrets/device}
  viewer: {file: secrets/viewer}
  token: {file: secrets/token}

volumes:
  state:
  cache:
  broker:
