"""Benchmarks for on-call agents, built from injected faults and their telemetry."""
