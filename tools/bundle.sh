#!/bin/sh
# Usage: bundle.sh PYTHON. Builds bundle/ for an offline host that has the same version of Python.
set -eu
cd "$(dirname "$0")/.."
python=$1
limit_mib=60

build=$PWD/build/bundle-$("$python" -c 'import sys; print(sys.implementation.cache_tag)')
venv=$build/venv
if ! cmp -s pyproject.toml "$venv/made-for.toml"; then
  tools/make-venv.sh "$python" "$venv"
  cp pyproject.toml "$venv/made-for.toml"
fi
tools/add-cutlass.sh "$venv"
PATH=$venv/bin:$PATH

cmake -S . -B "$build" -G Ninja -DPython_EXECUTABLE="$venv/bin/python" \
  -DTILEWRIGHT_PYTHON=ON -DTILEWRIGHT_TESTS=ON -DTILEWRIGHT_ARCHS="${TILEWRIGHT_ARCHS:-}" \
  -DTILEWRIGHT_BLAS="${TILEWRIGHT_BLAS:-wheel}"
cmake --build "$build" --target all tests

rm -rf bundle
mkdir -p bundle/bin
for folder in python/tilewright tests examples benchmarks; do
  [ ! -d $folder ] || cp -RL $folder bundle/
done
rm -rf bundle/tests/cpp
find bundle -name __pycache__ -prune -exec rm -r {} +
cp pyproject.toml LICENSE bundle/
cp tools/run-bundle.sh bundle/run
for component in python tests; do
  cmake --install "$build" --prefix bundle --component $component > /dev/null
done
# Not the wheel's OpenBLAS: its layout has been patched, and stripping can break such a file.
find bundle/bin bundle/tilewright -maxdepth 1 -type f \
  \( -name '*_tests' -o -name 'libtilewright*' \) -exec strip {} +

measure() { size_mib=$(du -sm --apparent-size bundle | cut -f1); }
measure
if [ "$size_mib" -ge $limit_mib ] && [ -f bundle/bin/internal_tests ]; then
  mv bundle/bin/internal_tests "$build/"
  echo "The C++ tests of internals hold a second copy of most kernels, and do not fit." \
    "To run them too, copy $build/internal_tests to bundle/bin/."
  measure
fi
echo "bundle/ holds $size_mib MiB. On the other host: bundle/run test"
if [ "$size_mib" -ge $limit_mib ]; then
  echo "That is $limit_mib MiB or more. Name fewer TILEWRIGHT_ARCHS, or use the host's own" \
    "OpenBLAS with TILEWRIGHT_BLAS=system." >&2
  exit 1
fi
