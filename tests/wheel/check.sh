#!/bin/sh
# Uses the tilewright that is on PATH as its users do, from outside the checkout.
set -eu
tests=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
unset PYTHONPATH

tilewright demo
cmake -DWORK="$work" -DPACKAGE="$(tilewright info --cmake-dir)" -P "$tests/cpp/installed/check.cmake"
