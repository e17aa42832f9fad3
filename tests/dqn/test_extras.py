"""Asking for an optional package that is not there."""

import sys
import tomllib

import pytest
from helpers import ROOT

from dqn import UserError
from dqn.common import extras
from dqn.export import export

USES = {
    "atari": lambda brief: brief("ALE/Pong-v5"),
    "box2d": lambda brief: brief("LunarLander-v3"),
    "bsuite": lambda brief: brief("catch/0"),
    "minari": lambda brief: brief(dataset="cartpole/expert-v0"),
    "onnx": lambda brief: export("anything"),
}


@pytest.mark.skipif(sys.version_info < (3, 15), reason="every extra has a build for this Python")
@pytest.mark.parametrize("extra", extras.ONLY_ON_3_14)
def test_what_has_no_build_gets_one_line_with_the_reason(brief, extra):
    with pytest.raises(
        UserError, match=rf"no build for Python 3\.\d+ yet: use Python 3\.14.*{extra}"
    ) as caught:
        USES[extra](brief)
    assert "\n" not in str(caught.value)


def test_the_messages_agree_with_what_is_installed():
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]
    assert set(extras.EXTRAS) == set(declared) - {"all", "dev"}
    assert set(extras.ONLY_ON_3_14) == {
        name for name, needs in declared.items() if "< '3.15'" in str(needs)
    }
