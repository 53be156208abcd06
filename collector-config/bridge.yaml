# The Collector: takes OTLP, and passes every span to `gametrace serve` through a queue on disk.
#
# Use it alone, or name it beside the other routes with one more --config. A sampler belongs in
# their pipelines and never in this one: the record is only whole if it gets everything.
#
# The advice below follows the Collector's documentation, and has not been run.
#
# For several bridges, use the `routing` connector on a resource attribute that is fixed for a host,
# with a copy of this exporter for each. The `load_balancing` exporter routes by trace id, which
# would spread one host's record over all of them.
#
# For outages that a disk cannot hold, use Kafka, with one topic and one consuming Collector for
# each bridge. The bridge drops the repeats. Kafka's defaults can lose or hold up spans, so set:
# - `producer.required_acks: -1` on the exporter, since by default one broker's word is enough;
# - `producer.max_message_bytes`, and the topic's limit, above the queue's `max_size`;
# - `initial_offset: earliest` on the receiver, or a new consumer skips what is waiting;
# - `message_marking: {after: true, on_error: false}`, so that the offset moves only once a span is
#   in the next queue;
# - `error_backoff.enabled: true`, or one failure pauses its partition.

receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:COLLECTOR_GRPC_ADDRESS:-127.0.0.1:4317}
        # As much as the HTTP port takes. The default is 4.
        max_recv_msg_size_mib: 20
      http:
        endpoint: ${env:COLLECTOR_HTTP_ADDRESS:-127.0.0.1:4318}

exporters:
  # Not gRPC, whose channel waits up to two minutes before it tries a restarted bridge again.
  otlp_http/bridge:
    endpoint: ${env:BRIDGE_URL:-http://127.0.0.1:14318}
    # The Collector takes a wrong token for a final answer, and drops the spans.
    headers: {authorization: "Bearer ${env:GAMETRACE_TOKEN:-none}"}
    timeout: 60s
    retry_on_failure:
      initial_interval: 200ms
      max_interval: 1s
      max_elapsed_time: 0s
    sending_queue:
      storage: file_storage
      sizer: bytes
      queue_size: 2000000000
      block_on_overflow: true
      # The bridge has one writer, so more would only shuffle the spans.
      num_consumers: 1
      batch:
        sizer: bytes
        min_size: 1000000
        # What the receivers and the bridge take. A larger span would be acknowledged and dropped.
        max_size: 20971520
        flush_timeout: 200ms

extensions:
  file_storage:
    directory: ${env:COLLECTOR_QUEUE_DIRECTORY:-/var/lib/otelcol/queue}
    create_directory: true
    fsync: true

service:
  extensions: [file_storage]
  pipelines:
    traces/bridge:
      receivers: [otlp]
      exporters: [otlp_http/bridge]
  telemetry:
    metrics: {level: none}
