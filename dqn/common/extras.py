"""The optional packages, and what to tell someone who lacks one."""

import sys
from importlib.util import find_spec

from dqn.common.errors import UserError

# Extra -> the modules that it installs.
EXTRAS = {
    "atari": ("ale_py", "cv2"),
    "box2d": ("Box2D", "pygame"),
    "bsuite": ("bsuite",),
    "envpool": ("envpool",),
    "joblib": ("hydra_plugins.hydra_joblib_launcher",),
    "minari": ("minari", "h5py"),
    "minatar": ("minatar",),
    "minigrid": ("minigrid",),
    "onnx": ("onnxruntime", "onnx", "onnxscript"),
    "optuna": ("optuna",),
    "popgym": ("popgym",),
    "slurm": ("hydra_plugins.hydra_submitit_launcher",),
    "video": ("av", "pygame"),
}
# Extra -> its package with no build for Python 3.15, which pyproject.toml leaves out there.
ONLY_ON_3_14 = {
    "atari": "ale-py",
    "box2d": "Box2D",
    "bsuite": "scikit-image",
    "minari": "h5py",
    "onnx": "onnxruntime",
}


def require_extra(extra: str, what: str) -> None:
    """Refuse `what`, such as "export", unless the extra is installed."""
    if not all(map(_is_installed, EXTRAS[extra])):
        raise missing_extra(extra, what)


def missing_extra(extra: str, what: str) -> UserError:
    install = f"pip install '.[{extra}]' in your clone of deep-q-lab"
    major, minor = sys.version_info[:2]
    if extra in ONLY_ON_3_14 and (major, minor) > (3, 14):
        return UserError(
            f"{what} needs {ONLY_ON_3_14[extra]}, which has no build for Python {major}.{minor} "
            f"yet: use Python 3.14, and run {install}"
        )
    return UserError(f"{what} needs the {extra} extra: run {install}")


def _is_installed(module: str) -> bool:
    try:
        return find_spec(module) is not None
    except ModuleNotFoundError:  # its parent package
        return False
