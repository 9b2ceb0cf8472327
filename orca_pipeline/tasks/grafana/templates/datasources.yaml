apiVersion: 1
datasources:
  - {name: Prometheus, uid: webstore-metrics, type: prometheus, access: proxy, url: "http://127.0.0.1:9090", isDefault: true}
  - {name: Jaeger, uid: webstore-traces, type: jaeger, access: proxy, url: "http://127.0.0.1:16686"}
  - name: OpenSearch
    uid: webstore-logs
    type: grafana-opensearch-datasource
    access: proxy
    url: http://127.0.0.1:9200
    jsonData:
      database: otel-logs-*
      flavor: opensearch
      version: 3.5.0
      timeField: observedTimestamp
      logMessageField: body
      logLevelField: severity.text.keyword
      pplEnabled: true
