"""`python -m dqn.export run=RUN`: each seed's policy as an ONNX file, preprocessing included.

Libraries are imported where they are used, so that --help and a typo need not wait for them.
"""

import json
import logging
import os
import warnings
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hydra.core.config_store import ConfigStore
from omegaconf import DictConfig

from dqn.common import cli, terminal
from dqn.common.errors import UserError, require
from dqn.common.extras import require_extra

if TYPE_CHECKING:
    from dqn.envs.spaces import Observations
    from dqn.run.policy import Part, Policy

FORMAT = 1  # of the inputs, outputs and metadata
OPSET = 18
TOLERANCE = 1e-4  # as a share of the largest Q-value


@dataclass
class ExportConfig:
    run: str = ""  # a run's folder, a seed's folder, or a policy file
    out: str | None = None  # by default beside each policy
    torso: str | None = None  # your own, as module:name
    head: str | None = None


ConfigStore.instance().store("export_schema", ExportConfig)


def export(
    run: str | os.PathLike,
    out: str | os.PathLike | None = None,
    torso: "Part | None" = None,
    head: "Part | None" = None,
) -> dict[Path, float]:
    """Write policy.onnx beside each policy. Returns each file with its relative error."""
    require_extra("onnx", "export")
    from dqn.common.runs import atomic_write
    from dqn.run.policy import beside, load, policy_files

    errors = {}
    for file in policy_files(run):
        policy = load(file, torso, head)
        model = _to_onnx(policy)
        error = _relative_error(model, policy)
        require(
            error <= TOLERANCE,
            f"{file}: ONNX Runtime's Q-values differ from dqn.load's by {error:.2g}, so nothing "
            "was written. Does the torso draw random numbers, or depend on the batch?",
        )
        path = beside(file, f"{file.stem}.onnx", out)
        with atomic_write(path) as written:
            written.write(model)
        errors[path] = error
    return errors


def input_names(policy: "Policy") -> list[str]:
    interface = policy.interface
    leaves = [".".join(map(str, ["observation", *leaf.path])) for leaf in interface.leaves]
    return leaves + ["mask"] * bool(interface.mask_source) + ["state"] * bool(policy.state_size)


def _to_onnx(policy: "Policy") -> bytes:
    import torch
    from onnx_ir.passes.common import ClearMetadataAndDocStringPass

    from dqn.run.policy import PolicyModule

    example = tuple(map(torch.from_numpy, _examples(policy, 2)))
    batch = torch.export.Dim("batch")
    # The exporter remarks on its own internals, and on libraries that we do not use.
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program: Any = torch.onnx.export(
                PolicyModule(policy),
                example,
                input_names=input_names(policy),
                output_names=["q_values", "action"] + ["next_state"] * bool(policy.state_size),
                dynamic_shapes=(tuple({0: batch} for _ in example),),
                opset_version=OPSET,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise UserError(f"PyTorch cannot write this network as ONNX: {cause}") from error
    ClearMetadataAndDocStringPass()(program.model)  # It holds tracebacks, with the user's paths.
    program.model.metadata_props["deep_q_lab.format"] = str(FORMAT)
    program.model.metadata_props["deep_q_lab.interface"] = json.dumps(asdict(policy.interface))
    return program.model_proto.SerializeToString()


def _relative_error(model: bytes, policy: "Policy") -> float:
    """Against the policy itself, on batches of other sizes than the exporter saw."""
    import numpy as np
    import onnxruntime

    from dqn.networks.memory import Memory

    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    arrays = _examples(policy, 16)
    memory = Memory(policy.q, 16)
    observation = arrays
    if policy.state_size:
        *observation, memory.state = arrays
    expected = policy.q.in_env_units(memory.q_values(observation))[0]
    errors = []
    for rows in (1, 16):
        inputs = zip(input_names(policy), arrays, strict=True)
        found, *_ = session.run(None, {name: array[:rows] for name, array in inputs})
        errors.append(np.abs(found - expected[:rows]).max())
    return float(np.max(errors) / (np.abs(expected).max() or 1))


def _examples(policy: "Policy", rows: int) -> "Observations":
    """Random observations, of the size that training saw where the policy has recorded it."""
    import numpy as np

    from dqn.envs.spaces import CODES

    random, arrays = np.random.default_rng(0), policy.interface.empty(rows)
    for leaf, part, array in zip(
        policy.interface.leaves, policy.q.encoder.parts, arrays, strict=False
    ):
        flat = array.reshape(rows, -1)
        if leaf.kind == "codes":
            flat[:] = random.integers(CODES, size=flat.shape)
        elif (
            standardizer := getattr(part, "standardizer", None)
        ) is not None and standardizer.count:
            moments = standardizer.moments[0].numpy()
            mean, variance, _ = moments.mean(1) if leaf.kind == "image" else moments
            flat[:] = random.normal(mean, np.sqrt(variance), flat.shape)
        else:
            flat[:] = random.uniform(leaf.low or 0, leaf.high or 1, flat.shape).round()
    if policy.state_size:
        arrays.append(random.uniform(-1, 1, (rows, policy.state_size)).astype(np.float32))
    return arrays


def job(composed: DictConfig) -> None:
    config = cli.typed(composed, ExportConfig)
    require(config.run, "name the run to export, as run=FOLDER")
    for path, error in export(config.run, config.out, config.torso, config.head).items():
        print(f"{terminal.shown(path)}: ONNX Runtime agrees with dqn.load to {error:.0e}")


if __name__ == "__main__":
    cli.run_command("export", job)
