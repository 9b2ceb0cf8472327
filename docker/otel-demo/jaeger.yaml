# Jaeger 2, keeping spans in the demo's OpenSearch under the index names that the pipeline reads by default.
extensions:
  jaeger_storage:
    backends:
      spans:
        opensearch:
          server_urls: [http://opensearch:9200]
          indices:
            index_prefix: jaeger-main
            spans: &daily {date_layout: "2006-01-02", rollover_frequency: day, shards: 1, replicas: 0}
            services: *daily
            dependencies: *daily
            sampling: *daily
  jaeger_query:
    base_path: /jaeger/ui
    http: {endpoint: "0.0.0.0:16686"}  # within the container; the proxy reaches it, and the host does not
    storage: {traces: spans}

receivers:
  otlp:
    protocols:
      grpc: {endpoint: "0.0.0.0:4317"}

processors:
  batch:

exporters:
  jaeger_storage_exporter: {trace_storage: spans}

service:
  extensions: [jaeger_storage, jaeger_query]
  pipelines:
    traces: {receivers: [otlp], processors: [batch], exporters: [jaeger_storage_exporter]}
