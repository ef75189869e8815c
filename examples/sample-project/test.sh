#!/bin/sh
set -e
cd "$(dirname "$0")"
test "$(sh greet.sh)" = "Hello, world!"
test "$(sh greet.sh team)" = "Hello, team!"
echo ok
