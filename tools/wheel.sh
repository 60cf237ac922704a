#!/bin/sh
# Usage: wheel.sh VENV BUILD. Builds dist/*.whl for TILEWRIGHT_ARCHS, and tries it.
set -eu
venv=$1 build=$2
limit_mb=40

if ! python -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
  echo "The wheel runs on Python 3.10, but jaxlib's header needs 3.11 or later to build it:" \
    "make clean wheel PYTHON=python3.12" >&2
  exit 1
fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
tools/add-cutlass.sh "$venv"
python -m pip wheel --verbose --disable-pip-version-check --no-build-isolation --no-deps \
  --wheel-dir "$work" -Cbuild-dir="$build" -Ccmake.define.TILEWRIGHT_ARCHS="$TILEWRIGHT_ARCHS" .
auditwheel repair --wheel-dir "$work/repaired" "$work"/*.whl
mkdir -p dist
rm -f dist/tilewright-*.whl
mv "$work"/repaired/*.whl dist/
wheel=$(echo dist/tilewright-*.whl)

python -m venv "$work/venv"
"$work/venv/bin/pip" install --quiet --disable-pip-version-check --no-compile "$wheel"
PATH=$work/venv/bin:$PATH tests/wheel/check.sh

# enable() and chat need large packages, which it borrows if `make test` has installed them.
if [ -e "$venv/.has-test" ]; then
  packages='import sysconfig; print(sysconfig.get_path("purelib"))'
  python -c "$packages" > "$("$work/venv/bin/python" -c "$packages")/borrowed.pth"
  "$work/venv/bin/python" -m pytest --quiet -p no:cacheprovider tests/llm/test_chat_command.py \
    tests/pytorch/test_enable.py::test_the_run_command
fi

bytes=$(wc -c < "$wheel")
echo "$wheel holds $((bytes / 1000000)).$((bytes / 100000 % 10)) MB."
if [ "$bytes" -gt $((limit_mb * 1000000)) ]; then
  echo "That is over $limit_mb MB." >&2
  exit 1
fi
