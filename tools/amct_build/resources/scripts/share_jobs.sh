#!/bin/sh
# Runs a link command with the job server in the one form that GCC's link-time optimiser knows.
# Make and CMake close the job server's pipe before a link, and GCC would then take every core.
[ -p "$AMCT_JOB_PIPE" ] || exec "$@"
exec 8<>"$AMCT_JOB_PIPE" 9>&8
MAKEFLAGS=' -j --jobserver-auth=8,9' exec "$@"
