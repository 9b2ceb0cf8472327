#!/bin/sh
cd "$(dirname "$0")" && cp findings.json report.md /app/
