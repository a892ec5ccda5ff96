# Millrace on one machine, with a pipeline named demo. See docs/operations.md.
#
#   docker compose -f compose/compose.yaml up
#   nats pub millrace.demo.in '{"type":"order","user":"ann","amount":12.5}'
#   docker compose -f compose/compose.yaml exec dashboard millrace state demo
#
# NATS has no log-in and MinIO's password is below, so every port is on 127.0.0.1.
name: millrace

x-build: &build
  context: ..
  dockerfile: compose/Dockerfile
  target: millrace
  # Each comes from the variable of its name, or else from the Dockerfile.
  args: [GO_IMAGE, BASE_IMAGE, NATS_IMAGE, MINIO_IMAGE, MAIN_PACKAGE]

x-health: &health
  interval: 2s
  timeout: 5s
  retries: 5
  start_period: 2m

x-nats-client: &nats-client
  NATS_URL: nats://nats:4222
  MILLRACE_HTTP: 0.0.0.0:8080

x-s3-client: &s3-client
  AWS_ENDPOINT_URL: http://minio:9000
  AWS_REGION: us-east-1
  AWS_ACCESS_KEY_ID: &minio-user ${MINIO_ROOT_USER:-millrace}
  AWS_SECRET_ACCESS_KEY: &minio-password ${MINIO_ROOT_PASSWORD:-millrace-demo}
  AWS_EC2_METADATA_DISABLED: "true"
  MILLRACE_ALLOW_TARGET: s3://lake

x-millrace: &millrace
  build: *build
  read_only: true
  tmpfs: ["/tmp:uid=65532,gid=65532"] # `publish -` keeps a copy of its input there
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  environment:
    <<: [*nats-client, *s3-client]

x-service: &service
  <<: *millrace
  restart: unless-stopped
  stop_grace_period: 30s
  healthcheck:
    <<: *health
    test: [CMD, millrace, probe]
  depends_on:
    nats: {condition: service_healthy}
    minio: {condition: service_healthy}
    # It fails once demo has been updated or deleted, which stops no service.
    setup: {condition: service_completed_successfully, required: false}
    setup-table: {condition: service_completed_successfully, required: false}

services:
  nats:
    build: {<<: *build, target: nats}
    command: [--config, /etc/nats/nats.conf]
    restart: unless-stopped
    environment:
      # NATS_SYNC=2m is faster, and can lose the last two minutes in a power cut.
      # Without the inner quotes NATS would read 2m as two million.
      NATS_SYNC: '"${NATS_SYNC:-always}"'
    ports:
      - 127.0.0.1:${NATS_PORT:-4222}:4222
      - 127.0.0.1:${NATS_MONITOR_PORT:-8222}:8222
    volumes: [nats:/data]
    healthcheck:
      <<: *health
      test: [CMD, millrace, probe, "http://127.0.0.1:8222/healthz"]

  minio:
    build: {<<: *build, target: minio}
    command: [server, /data, --console-address, ":9001"]
    restart: unless-stopped
    environment:
      MINIO_ROOT_USER: *minio-user
      MINIO_ROOT_PASSWORD: *minio-password
      MINIO_UPDATE: "off"
    ports:
      - 127.0.0.1:${MINIO_PORT:-9000}:9000
      - 127.0.0.1:${MINIO_CONSOLE_PORT:-9001}:9001
    volumes: [minio:/data]
    healthcheck:
      <<: *health
      test: [CMD, millrace, probe, "http://127.0.0.1:9000/minio/health/cluster"]

  setup:
    <<: *millrace
    command:
      - create
      - demo
      - --make-bucket
      - --to=s3://lake/demo
      - --destination=type={type}/dt=%Y-%m-%d
      - --window=5s
      - --key=user
      - --aggregate=count,sum(amount)
    depends_on:
      nats: {condition: service_healthy}
      minio: {condition: service_healthy}

  setup-table:
    <<: *millrace
    command:
      - create
      - demo-table
      - --make-bucket
      - --to=s3://lake/demo-table
      - --table=iceberg
      - --destination=dt=%F
      - --window=5s
      - --evolve
      - --snapshot-retention=1h
    depends_on:
      nats: {condition: service_healthy}
      minio: {condition: service_healthy}
      setup: {condition: service_completed_successfully, required: false}

  # These three publish no port, so that --scale can run any number of each.
  writer:
    <<: *service
    command: [writer]

  finalizer:
    <<: *service
    command: [finalizer]

  keyed-worker:
    <<: *service
    command: [keyed-worker]
    environment: *nats-client

  dashboard:
    <<: *service
    command: [dashboard]
    ports: ["127.0.0.1:${DASHBOARD_PORT:-8080}:8080"]

volumes:
  nats:
  minio:
