"""Alert triage: pages from alert rules, cut into labelled scenarios in NoiseBench's layout."""
