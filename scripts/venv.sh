# Sourced by the other scripts: `use_venv EXTRAS` makes a virtual environment from the tested pins,
# and sets $python. $VENV chooses its folder (.venv), and $PYTHON the interpreter to make it with.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

# Prints an interpreter's real path, if it runs and is new enough.
usable() {
    "$1" -c 'import sys; sys.exit(1) if sys.version_info < (3, 14) else print(sys.executable)' 2>/dev/null
}

# 3.14 comes first, since every extra has a build for it.
find_python() {
    local name names=(python3.14 python3.15 python3 python)
    [ -z "${PYTHON:-}" ] || names=("$PYTHON")
    for name in "${names[@]}"; do
        # Again from elsewhere: pyenv runs nothing here if it lacks the version in .python-version.
        usable "$name" || (cd / && usable "$name") || continue
        return
    done
    echo "error: deep-q-lab needs Python 3.14 or later, and found none as: ${names[*]}." \
        "Install one, or set PYTHON to its path." >&2
    return 1
}

use_venv() {
    local venv=${VENV:-$root/.venv} base
    local stamp=$venv/installed-$(cat "$root/pyproject.toml" "$root/scripts/pins.txt" | cksum | cut -d' ' -f1)
    python=$venv/bin/python
    case $OSTYPE in msys* | cygwin*) python=$venv/Scripts/python ;; esac
    if ! usable "$python" >/dev/null; then
        base=$(find_python)
        if [ -e "$venv/pyvenv.cfg" ]; then
            echo "Rebuilding $venv, whose Python is too old or gone" >&2
            "$base" -m venv --clear "$venv"
        else
            "$base" -m venv "$venv"
        fi
    fi
    if [ ! -e "$stamp${1:-}" ]; then
        echo "Installing into $venv. The first time takes minutes, most of them for PyTorch." >&2
        "$python" -m pip install --constraint "$root/scripts/pins.txt" --editable "$root${1:-}" >&2
        touch "$stamp" "$stamp${1:-}"
    fi
}
