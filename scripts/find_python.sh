#!/bin/sh
# Usage: find_python.sh VERSION...
# Prints the path of a CPython interpreter of the first VERSION (such as 3.14) that this machine
# has. If it has none of them, installs the first into .python/ with conda or uv.
set -eu
prefix=$(cd "$(dirname "$0")/.." && pwd)/.python

# A pyenv shim exists for every installed version, but runs only the selected ones.
print_if_usable() {
  "$2" -c 'import ensurepip, sys
sys.exit("%d.%d" % sys.version_info[:2] != sys.argv[1] or print(sys.executable))' "$1" 2>/dev/null
}

find_installed() {
  for version in "$@"; do
    for candidate in "python$version" python3 \
      "${PYENV_ROOT:-$HOME/.pyenv}/versions/$version"*/bin/python3 \
      "$prefix"/*"$version"*/bin/python3; do
      print_if_usable "$version" "$candidate" && return
    done
  done
  return 1
}

install_python() {
  # Debian and Ubuntu ship venv and pip apart from the interpreter.
  for version in "$@"; do
    if [ -x "/usr/bin/python$version" ] && command -v apt-get; then
      sudo=$([ "$(id -u)" = 0 ] || echo sudo)
      $sudo apt-get update && $sudo apt-get install -y "python$version-venv" && return
    fi
  done
  for conda in micromamba mamba conda; do
    if command -v "$conda"; then
      "$conda" create -qy -p "$prefix/conda-$1" --override-channels -c conda-forge "python=$1" pip
      return
    fi
  done
  command -v uv || python3 -m pip install --quiet --target "$prefix/uv" uv
  PATH=$PATH:$prefix/uv/bin uv python install --no-bin --install-dir "$prefix" "$1"
}

find_installed "$@" && exit
echo "No Python $* was found; installing $1." >&2
install_python "$@" >&2 && find_installed "$@" && exit
echo "Could not install Python $1. Install it, or name one: make PYTHON=/path/to/python" >&2
exit 1
