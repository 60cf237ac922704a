#!/bin/sh
# Runs the bundle that this file is in. It installs nothing: PYTHON (python3 by default) must have
# numpy, ml_dtypes and rich, and for the tests, pytest and hypothesis.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
python=${PYTHON:-python3}
export PYTHONPATH="$here${PYTHONPATH:+:$PYTHONPATH}"

command=${1:-help}
[ $# -eq 0 ] || shift
status=0
case $command in
  test)
    "$here/run" cpp || status=1
    "$here/run" pytest "$@" || status=1
    ;;
  cpp)
    for program in "$here"/bin/*_tests; do
      if [ -x "$program" ]; then
        "$program" --gtest_brief=1 "$@" || status=1
      else
        echo "Skipping the C++ tests: this bundle was built without GoogleTest."
      fi
    done
    ;;
  pytest) cd "$here" && exec "$python" -m pytest -p no:cacheprovider "$@" ;;
  sanitize) exec "$python" "$here/tests/stress/sanitize.py" "$@" ;;
  python) exec "$python" "$@" ;;
  help | -h | --help)
    echo "run test [PYTEST ARGS]   all the tests"
    echo "run cpp [GTEST ARGS]     the C and C++ tests"
    echo "run pytest [ARGS]        the Python tests; paths are relative to the bundle"
    echo "run sanitize [ARGS]      every kernel family under compute-sanitizer"
    echo "run python [ARGS]        Python, with the package importable"
    echo "run info|demo|bench ...  the tilewright command"
    ;;
  *) exec "$python" -m tilewright "$command" "$@" ;;
esac
exit $status
