"""What agents did: their commands, what each printed, and how they moved between telemetry and code."""
