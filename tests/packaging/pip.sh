#!/usr/bin/env bash
# Installs sluice_gdn from the checkout, a wheel and a git URL, and tests it: pip.sh PYTHON
# PYTHON has tools/requirements.txt. Its own packages are left as they are.
set -euo pipefail
python=$1
cd "$(dirname "$0")/../.."
unset SLUICE_GDN_LIBRARY

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
pip() { "$python" -m pip --quiet --disable-pip-version-check "$@" --no-deps; }
# The GPU's kernels take minutes to compile, so only the wheel has them, and only beside a GPU.
cpu_only=(--config-settings=cmake.define.SLUICE_CUDA=OFF)
wheel_options=("${cpu_only[@]}")
if nvidia-smi >/dev/null 2>&1; then wheel_options=(); fi

pip install --target "$work/checkout" "${cpu_only[@]}" .

pip wheel --wheel-dir "$work" "${wheel_options[@]}" .
pip install --target "$work/wheel" "$work"/sluice_gdn-*-py3-none-*.whl

# A new repository of the working tree, so that what is not yet committed is tested too.
git init --quiet --bare "$work/sluice.git"
snapshot=(git --git-dir "$work/sluice.git" --work-tree . -c user.name=test -c user.email=test@invalid)
"${snapshot[@]}" add .
"${snapshot[@]}" commit --quiet --no-gpg-sign --message "Snapshot"
pip install --target "$work/git" "${cpu_only[@]}" "git+file://$work/sluice.git"

for source in checkout git; do
    PYTHONPATH=$work/$source "$python" -m pytest --quiet tests/python/test_operations.py \
        -k "test_states_are_optional and cpu"
done
PYTHONPATH=$work/wheel "$python" -m pytest --quiet tests/python
