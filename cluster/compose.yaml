# A scheduler and workers in containers, under TLS.
#
# Build the image from the Dockerfile, then:
#
#   sweep cluster certificate cluster.pem
#   mkdir stores
#   OWNER=$(id -u):$(id -g) docker compose up --detach
#   sweep init existing
#   sweep run demo --cluster existing.yaml --store stores/demo.zarr
#
# `sweep run` prints the dashboard's link, which holds a secret.
name: rfsweep

x-member: &member
  image: rfsweep
  init: true
  # Only you can read the key, and the stores should stay yours.
  user: "${OWNER:?give your user and group, as in OWNER=1000:1000}"
  secrets: [certificate]
  # A store has the same path for the submitter and in every container.
  volumes: ["${PWD}/stores:${PWD}/stores"]

services:
  scheduler:
    <<: *member
    command:
      - cluster
      - scheduler
      - --certificate=/run/secrets/certificate
      - --host=0.0.0.0
      # Docker cannot publish a container's loopback. `ports` below publishes the dashboard
      # only on this machine's loopback.
      - --dashboard=0.0.0.0:8787
    ports: ["127.0.0.1:8786:8786", "127.0.0.1:8787:8787"]

  workers:
    <<: *member
    command: [cluster, worker, "tls://scheduler:8786", --certificate=/run/secrets/certificate]
    depends_on: [scheduler]
    restart: unless-stopped

secrets:
  certificate:
    file: cluster.pem
