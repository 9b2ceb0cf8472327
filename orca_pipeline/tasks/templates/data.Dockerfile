# Build with: docker build --tag @DATA_IMAGE@ .
FROM scratch
COPY spans /data/spans
COPY logs /data/logs
COPY metrics /data/metrics
