# The Dagster instance. `orca-pipeline` copies this to <data>/dagster/dagster.yaml once; edit that copy.
telemetry:
  enabled: false

# The sign-up dialog.
nux:
  enabled: false

# SQLite, as by default, but several times quicker. For PostgreSQL, replace this block with Dagster's `storage`.
event_log_storage:
  module: orca_pipeline.resources.event_log
  class: PooledSqliteEventLog
  config:
    base_dir:
      env: DAGSTER_HOME

# Runs report through structured events. Capturing their output as well starts four processes for each step.
compute_logs:
  module: dagster._core.storage.noop_compute_log_manager
  class: NoOpComputeLogManager

# Each run uses all cores through DuckDB, and about 1 GB.
concurrency:
  runs:
    max_concurrent_runs: 3

run_queue:
  dequeue_interval_seconds: 1
