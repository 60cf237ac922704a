#!/bin/sh
# Usage: make-venv.sh PYTHON FOLDER. Makes an environment that can build and run the package.
set -eu
python=$1 venv=$2

[ -x "$venv/bin/pip" ] || "$python" -m venv "$venv"
# --no-compile: Python compiles what is imported, which is a small part of what is installed.
install() {
  "$venv/bin/python" -m pip install --quiet --disable-pip-version-check --no-compile "$@"
}
"$venv/bin/python" -c 'import tomllib' 2> /dev/null || install tomli
"$venv/bin/python" "$(dirname "$0")/requirements.py" > "$venv/all.txt"
grep -v ^jaxlib "$venv/all.txt" > "$venv/base.txt"
install "pip>=23.1" "cmake>=3.28" ninja --requirement "$venv/base.txt"
# The build reads one header of jaxlib's. Its own requirements would take far longer to install.
install --no-deps "$(grep ^jaxlib "$venv/all.txt")"
