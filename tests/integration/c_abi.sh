#!/usr/bin/env bash
# Builds the C example against an installed wheel, whose environment is the argument, and runs it under valgrind.
set -euo pipefail

checkout=$(cd "$(dirname "$0")/../.." && pwd)
bin=$1/bin
if ! command -v valgrind >/dev/null; then
    sudo=$([ "$(id -u)" = 0 ] || echo sudo)
    $sudo apt-get update -qq
    $sudo apt-get install -qq --yes --no-install-recommends valgrind
fi

library=$("$bin/python" -c 'import oarlock; print(oarlock.__path__[0])')/lib/liboarlock.so
bytes=$(stat --format=%s "$library")
echo "liboarlock.so has $bytes bytes"
test "$bytes" -lt 3000000

"$bin/python" "$checkout/examples/c/export.py" norm.oar
# shellcheck disable=SC2046
cc -g "$checkout/examples/c/norm.c" $("$bin/oarlock" config --cflags --libs) -lm -pthread -o norm
valgrind --quiet --error-exitcode=1 --leak-check=full ./norm norm.oar
