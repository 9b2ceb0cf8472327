ARG DATA_IMAGE=@DATA_IMAGE@
FROM ${DATA_IMAGE} AS data

FROM python:3.12-slim-bookworm AS runtime
RUN pip install --no-cache-dir duckdb==2.0.1

# The split's telemetry is mounted for this one step, so no layer of the agent's image holds what lies outside the view.
FROM runtime AS cut
COPY cut.py view.json /cut/
RUN --network=none --mount=type=bind,from=data,source=/data,target=/data python3 /cut/cut.py /cut/view.json /data /view

FROM runtime
# Harbor's terminal agents need these two, and cannot install them with no network.
RUN apt-get update && apt-get install -y --no-install-recommends tmux && rm -rf /var/lib/apt/lists/* \
    && pip install --no-cache-dir asciinema==2.4.0
RUN useradd --uid 1001 --create-home --shell /bin/bash agent && install -d -o agent -g agent /app
COPY --chmod=755 sql /usr/local/bin/sql
COPY --from=cut /view /app/telemetry
USER agent
WORKDIR /app
