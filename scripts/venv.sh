# Sourced by the other scripts: `use_venv EXTRAS` makes .venv from the tested pins, and sets $python.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

use_venv() {
    local venv=$root/.venv
    local stamp=$venv/installed-$(cat "$root/pyproject.toml" "$root/scripts/pins.txt" | cksum | cut -d' ' -f1)${1:-}
    if [ ! -e "$stamp" ]; then
        echo "Setting up $venv" >&2
        [ -x "$venv/bin/pip" ] || "${PYTHON:-python3}" -m venv "$venv"
        "$venv/bin/pip" install --quiet --constraint "$root/scripts/pins.txt" --editable "$root${1:-}"
        touch "$stamp"
    fi
    python=$venv/bin/python
}
