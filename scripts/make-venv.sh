#!/bin/sh
# Makes a virtual environment with pip in it. Usage: make-venv.sh PYTHON FOLDER
set -eu
python=$1 venv=$2

"$python" -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Moorage needs Python 3.11 or newer")'
"$venv/bin/python" -m pip --version >/dev/null 2>&1 && exit
"$python" -c 'import ensurepip' 2>/dev/null && exec "$python" -m venv "$venv"

# Debian's python3 comes without pip. Its wheel can be had without root.
"$python" -m venv --without-pip "$venv"
venv=$(cd "$venv" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$work/lists/partial"
cd "$work"
apt-get -qq -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work" update
apt-get -qq -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work" download python3-pip-whl
dpkg -x python3-pip-whl_*.deb .
wheel=$(echo "$work"/usr/share/python-wheels/pip-*.whl)
"$venv/bin/python" "$wheel/pip" install --quiet --no-index "$wheel"
