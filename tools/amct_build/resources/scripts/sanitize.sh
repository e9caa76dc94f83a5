#!/bin/sh
# CMake's launcher for C and C++ under `ops_build test --sanitize`. Usage: sanitize.sh COMPILER ARG...
#
# Only here is it known which compiler runs: Huawei's modules call bisheng as the C++ compiler.

case ${1##*/} in
  *bisheng* | ccec | ld | ld.*) exec "$@" ;;
esac
case $1 in
  "${ASCEND_HOME_PATH:-/nowhere}"/*) exec "$@" ;; # such as the cross compiler for the AI CPU
esac

# Clang does not link its runtime into a library, so the runtime's symbols must stay undefined.
for word; do
  shift
  case $word in
    -Wl,--no-undefined | -Wl,-z,defs) ;;
    *) set -- "$@" "$word" ;;
  esac
done

# Unquoted, because it holds several flags. They come last, so that they win.
exec "$@" $AMCT_SANITIZER_FLAGS
