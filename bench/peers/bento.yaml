# Bento's side of the job stream-files, and of shaping, which adds a mapping. The bench sets the variables, and GOGC=400.
http:
  enabled: false
logger:
  level: WARN
metrics:
  none: {}

input:
  nats_jetstream:
    urls: ["${NATS_URL}"]
    subject: events.*
    durable: ${NAME}
    deliver: all
    max_ack_pending: 50000
    ack_wait: 5m # a slow machine must not cause redeliveries

output:
  aws_s3:
    bucket: bench
    path: ${NAME}/type=${! metadata("type") }/${! uuid_v4() }.jsonl.gz
    endpoint: ${AWS_ENDPOINT_URL}
    force_path_style_urls: true
    region: ${AWS_REGION}
    credentials:
      id: ${AWS_ACCESS_KEY_ID}
      secret: ${AWS_SECRET_ACCESS_KEY}
    timeout: 5m
    max_in_flight: 64
    metadata:
      exclude_prefixes: [nats_]
    batching:
      count: 10000
      period: 1s
      processors:
        - group_by_value:
            value: ${! json("type") }
        - archive:
            format: lines
        # Once for each file. A mutation of each message is slower, and reorders its fields.
        - mapping: 'meta type = content().slice(0, 512).string().split("\n").index(0).parse_json().type'
        - compress:
            algorithm: gzip
            level: 1
