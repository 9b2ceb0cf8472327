#!/bin/sh
cd /tests && exec python3 -B -E -S -m grading.triage
