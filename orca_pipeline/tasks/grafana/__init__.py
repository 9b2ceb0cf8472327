"""The `grafana` environment: Grafana over Prometheus, Jaeger and OpenSearch, which hold one task's view."""
