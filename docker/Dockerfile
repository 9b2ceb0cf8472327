# The pipeline's own image, for the webserver, the daemon and each run. Build it from the repository's root.
FROM python:3.11-slim-bookworm

COPY requirements-cluster.txt /opt/orca/
RUN pip install --no-cache-dir --no-deps --requirement /opt/orca/requirements-cluster.txt

COPY LICENSE pyproject.toml /opt/orca/source/
COPY orca_pipeline /opt/orca/source/orca_pipeline
RUN pip install --no-cache-dir --no-deps /opt/orca/source && pip check

# A new volume takes its owner from the folder that it is mounted on.
RUN useradd --uid 1000 --create-home orca && install -d -o orca -g orca /srv/orca /opt/orca/dagster
COPY workspace.yaml /opt/orca/
COPY docker/dagster.yaml /opt/orca/dagster/

ENV DAGSTER_HOME=/opt/orca/dagster
ENV ORCA_DAGSTER_HOME=/opt/orca/dagster
ENV ORCA_DATA=/srv/orca/data
USER 1000:1000
WORKDIR /srv/orca
CMD ["orca-pipeline", "--help"]
