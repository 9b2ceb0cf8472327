#!/bin/sh
cd "$(dirname "$0")" && cp triage.json reasoning.md /workdir/
