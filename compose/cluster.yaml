# Three NATS servers, and three replicas of every stream:
#
#   docker compose -f compose/compose.yaml -f compose/cluster.yaml up
#
# It is a project of its own, since a lone server's data cannot join a cluster.
name: millrace-cluster

x-node: &node
  extends: {file: compose.yaml, service: nats}
  command: [--config, /etc/nats/nats-cluster.conf]

x-client: &client
  environment:
    NATS_URL: nats://nats:4222,nats://nats-2:4222,nats://nats-3:4222
    MILLRACE_REPLICAS: "3"
  depends_on:
    nats-2: {condition: service_healthy}
    nats-3: {condition: service_healthy}

services:
  nats:
    command: [--config, /etc/nats/nats-cluster.conf]
    environment: {NATS_NAME: nats-1}

  nats-2:
    <<: *node
    environment: {NATS_NAME: nats-2}
    ports: !override ["127.0.0.1:${NATS_2_PORT:-4223}:4222"]
    volumes: [nats-2:/data]

  nats-3:
    <<: *node
    environment: {NATS_NAME: nats-3}
    ports: !override ["127.0.0.1:${NATS_3_PORT:-4224}:4222"]
    volumes: [nats-3:/data]

  setup: *client
  setup-table: *client
  writer: *client
  finalizer: *client
  keyed-worker: *client
  dashboard: *client

volumes:
  nats-2:
  nats-3:
