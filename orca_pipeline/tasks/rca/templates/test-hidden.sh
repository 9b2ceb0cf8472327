#!/bin/sh
# This task carries no answers. Its maintainers grade the files that are kept here.
mkdir -p /logs/verifier
for name in findings.json report.md; do
    if [ -f "/app/$name" ] && [ ! -L "/app/$name" ]; then
        head -c 1048577 "/app/$name" > "/logs/verifier/$name"
    fi
done
echo '{}' > /logs/verifier/reward.json
