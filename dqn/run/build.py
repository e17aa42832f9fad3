"""Builds an agent and its source from the config. The parts themselves take plain arguments."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from dqn import optimizers, target_sync
from dqn.agent import Agent, BootstrappedAgent, RecurrentAgent
from dqn.capture import Captured
from dqn.common import names, parts
from dqn.common.errors import require
from dqn.config import Config, NetworkConfig, OptimizerConfig
from dqn.envs.make import EnvFactory, vector_form
from dqn.envs.spaces import Interface
from dqn.envs.start import form_to_train_on, require_no_workers, start_envs
from dqn.envs.vector.named import named_form
from dqn.envs.vectorised import vector_spec
from dqn.exploration import RULES, Rule, boltzmann
from dqn.learner import Learner, MakeOptimizer
from dqn.losses import LOSSES, Conservative, TemporalDifference
from dqn.networks import heads
from dqn.networks.cores import CORES
from dqn.networks.encoder import Encoder, WrappedEncoder
from dqn.networks.ensemble import Ensemble
from dqn.networks.layers import Dense, NoisyDense
from dqn.networks.networks import Networks
from dqn.networks.q_function import QFunction
from dqn.networks.q_network import QNetwork
from dqn.networks.recurrent import RecurrentQNetwork
from dqn.networks.torsos import TORSOS, fitting_torso
from dqn.replay import samplers
from dqn.replay.buffer import ReplayBuffer, Transitions
from dqn.replay.datasets import read_dataset
from dqn.replay.members import Members
from dqn.replay.rollouts import Rollouts
from dqn.replay.sequences import Sequences
from dqn.replay.sources import Collector, Source
from dqn.targets import TARGET_RULES, munchausen_rule
from dqn.tensors import memory
from dqn.tensors.operators import has_bfloat16
from dqn.tensors.per_seed import PerSeed
from dqn.tensors.rng import Rng
from dqn.tensors.transfer import OnDevice, Runner

OPTIMIZERS: dict[str, Callable[..., optimizers.Optimizer]] = {
    "adam": optimizers.Adam,
    "adamw": partial(optimizers.Adam, weight_decay=0.01),
    "radam": optimizers.RAdam,
    "rmsprop": optimizers.RMSProp,
}


def q_function(
    interface: Interface,
    network: NetworkConfig,
    standardize: bool,
    noisy: bool,
    seeds: Sequence[int],
) -> QFunction:
    make: Callable[..., QNetwork] = partial(QNetwork, dense=NoisyDense if noisy else Dense)
    if network.core:
        core = partial(CORES[network.core], width=network.core_width)
        make = partial(RecurrentQNetwork, core=core, dense=NoisyDense if noisy else Dense)
    elif network.members > 1:
        make = partial(Ensemble, members=network.members, prior_scale=network.prior_scale)
    kind = WrappedEncoder if network.core or network.members > 1 else Encoder
    encoder = kind(interface, len(seeds), standardize, network.background == "mean")
    q_network = make(
        *(encoder, interface.actions.count, Rng(seeds, "weights"), network.hidden),
        head=partial(_head, network),
        torso=_torso(network, encoder.has_images),
        structured=network.structured,
        activation=network.activation,
        layer_norm=network.layer_norm,
        dueling=network.dueling,
    )
    return QFunction(interface, encoder, q_network, len(seeds))


def agent(config: Config, q: QFunction, replay: Transitions, capture: bool) -> Agent:
    """`q` is on its device."""
    runner: Runner = Captured if capture else OnDevice
    extra, extra_optimizers = _extra_networks(config)
    terms, term_weights = _loss_terms(config)
    sync, network = config.target_sync, config.network
    if extra or config.transforms or config.callbacks or _present(config.losses) != {"td": "td"}:
        q.encoder.spell_out_positions()
    networks = Networks(q, config.seeds, sync.enabled, extra)
    learner = Learner(
        networks,
        _batches(config, replay, networks, runner),
        terms=terms,
        term_weights=term_weights,
        transforms=[parts.resolve("transforms", entry) for entry in config.transforms],
        optimizer=_optimizer("optimizer", config.optimizer),
        extra_optimizers=extra_optimizers,
        target_sync=target_sync.Polyak(sync.tau)
        if sync.mode == "polyak"
        else target_sync.Periodic(sync.period_updates),
        scale_rewards=config.normalize.rewards,
        bfloat16=config.mixed_precision and has_bfloat16(q.device),
        runner=runner,
    )
    weights, lasso = q.network.feature_weights(), config.optimizer.lasso
    is_adam = isinstance(learner.optimizer, optimizers.Adam)  # whose steps are about lr long
    if lasso and is_adam and weights is not None and q.encoder.has_many_features:
        learner.optimizer.lasso(weights, lasso)
    kind = RecurrentAgent if network.core else BootstrappedAgent if network.members > 1 else Agent
    return kind(
        *(learner, config.num_envs, config.steps),
        explore=_exploration_rule(config),
        epsilon=config.epsilon,
        lr=config.lr.resolved(q.encoder.image_side),
        steps_per_update=config.steps_per_update,
        learning_starts=0 if config.dataset else config.learning_starts,
        rollout_steps=config.rollout.steps or 1,
        runner=runner,
    )


def replay(
    config: Config, interface: Interface, device: torch.device, make: EnvFactory | None = None
) -> Transitions:
    """With `make`, a dataset that is from another task than that environment's is refused."""
    if config.dataset:
        tables = read_dataset(config.dataset, interface, config.normalize.clip_rewards, make)
        return Transitions.fixed(interface, tables, config.n_step, config.gamma, device)
    # No more than the run can fill, with a row to spare so that the ring does not wrap.
    capacity = min(config.replay.capacity, config.steps + 2 * config.num_envs)
    if config.rollout.steps:
        capacity = config.rollout.steps * config.num_envs
    size = ReplayBuffer.bytes_needed(interface, config.num_seeds, capacity)
    if config.network.core:  # the stored states
        numbers = config.network.core_width * (1 + (config.network.core == "lstm"))
        size += 4 * config.num_seeds * capacity * (numbers + interface.actions.count)
    advice = "lower replay.capacity or num_seeds" + ", or use device=cpu" * (device.type == "cuda")
    memory.require_memory("the replay", size, device, advice)
    shape = (config.num_seeds, config.num_envs)
    return ReplayBuffer(interface, shape, capacity, config.n_step, config.gamma, device)


def source(config: Config, agent: Agent, make: EnvFactory) -> Source:
    """Close it after use."""
    sampler = agent.learner.sampler
    if config.dataset:
        return Source(sampler.replay)
    fields = {
        name: parts.resolve(f"replay.fields.{name}", entry)
        for name, entry in _present(config.replay.fields).items()
    }
    env_seeds = Rng(config.seeds, "envs").new_seeds(config.num_envs)
    owners = np.repeat(config.seeds, config.num_envs).tolist()
    interface, workers, vector = agent.q.interface, config.num_workers, vector_form(make)
    require_no_workers(vector, workers)
    if config.env.vector is not None:
        vector = named_form(config.env, interface, threads=max(workers, 1))
    vector, spec = form_to_train_on(vector), vector_spec(config.env)
    return Collector(
        start_envs(make, interface, env_seeds, owners, workers, vector=vector, vector_spec=spec),
        sampler,
        cut_at_exploration=config.cut_at_exploration,
        clip_rewards=config.normalize.clip_rewards,
        fields=fields,
        on_lost=agent.begin_episodes,
    )


def _head(config: NetworkConfig, features: int, rng: Rng) -> heads.Head | heads.HeadPerSeed:
    if names.is_outside(config.head):
        make = parts.bind(
            "network.head_kwargs", names.resolve("network.head", config.head), **config.head_kwargs
        )
        made = PerSeed.make("network.head", lambda _: parts.call("network.head", make), rng)
        require(isinstance(made.copies[0], heads.Head), "network.head must be a dqn.Head")
        return heads.HeadPerSeed(made.copies, made.generators.seeds)
    if config.head == "categorical":
        low, high = config.value_min, config.value_max
        support = None if low is None or high is None else (low, high)
        return heads.Categorical(len(rng), config.atoms, support)
    if config.head == "quantile":
        return heads.Quantile(len(rng), config.quantiles)
    if config.head == "implicit":
        return heads.Implicit(config.quantiles, features, rng)
    return heads.Rescaled() if config.head == "rescaled" else heads.Head()


def _torso(config: NetworkConfig, has_images: bool) -> Callable[[Any], torch.nn.Module] | None:
    if config.torso in ("auto", "none") and not has_images:
        require(not config.torso_kwargs, "network.torso_kwargs is set, but there is no torso")
        return None
    choices = {"auto": fitting_torso, "none": lambda shape: torch.nn.Identity(), **TORSOS}
    make = names.resolve("network.torso", config.torso, choices)
    key = f"network.torso={config.torso} is called with the input's shape"
    return lambda shape: parts.call(key, make, shape, **config.torso_kwargs)


def _loss_terms(config: Config) -> tuple[dict[str, Any], dict[str, float]]:
    rule = names.resolve("target_rule", config.target_rule, TARGET_RULES)
    if rule is munchausen_rule:
        rule = partial(rule, **vars(config.munchausen))
    error_loss = names.resolve("loss", config.loss, {"auto": None, **LOSSES})
    built_in = {"td": partial(TemporalDifference, rule, error_loss), "cql": Conservative}
    entries = _present(config.losses)
    if config.cql_weight:
        entries["cql"] = {"_target_": "cql", "weight": config.cql_weight}
    terms, weights = {}, {}
    for name, entry in entries.items():
        term, kwargs = parts.read(key := f"losses.{name}", entry, built_in)
        weights[name] = kwargs.pop("weight", 1.0)
        require(isinstance(weights[name], int | float), f"{key}.weight must be a number")
        terms[name] = parts.bind(key, term, **kwargs)
    return terms, weights


def _extra_networks(config: Config) -> tuple[dict[str, Any], dict[str, MakeOptimizer]]:
    makers, own_optimizers = {}, {}
    for name, entry in _present(config.extra_networks).items():
        make, kwargs = parts.read(key := f"extra_networks.{name}", entry)
        if (changes := kwargs.pop("optimizer", None)) is not None:
            require(isinstance(changes, Mapping), f"{key}.optimizer holds keys, as {{name: adamw}}")
            settings = parts.call(f"{key}.optimizer", config.optimizer.changed, **changes)
            own_optimizers[name] = _optimizer(f"{key}.optimizer", settings)
        makers[name] = partial(parts.call, f"{key} is called with nets", make, **kwargs)
    return makers, own_optimizers


def _optimizer(key: str, config: OptimizerConfig) -> MakeOptimizer:
    kind, kwargs = names.resolve(f"{key}.name", config.name, OPTIMIZERS), dict(config.kwargs)
    require("lr" not in kwargs, f"{key}.kwargs: the learning rate is lr.start and {key}.lr_factor")
    if not names.is_outside(config.name) or config.eps != OptimizerConfig.eps:
        kwargs.setdefault("eps", config.eps)
    make = parts.bind(f"{key}.kwargs", kind, **kwargs)
    if names.is_outside(config.name):
        if "foreach" in inspect.signature(kind).parameters and "fused" not in kwargs:
            make = partial(make, foreach=kwargs.get("foreach", True))  # fewer calls from Python
        make = partial(optimizers.TorchOptimizer, make=partial(parts.call, f"{key}.name", make))

    def optimizer(weights: Any) -> optimizers.Optimizer:
        made = make(weights, config.max_grad_norm)
        made.lr_factor = config.lr_factor
        return made

    return optimizer


def _batches(
    config: Config, replay: Transitions, networks: Networks, runner: Runner
) -> samplers.Sampler:
    """The sampler, with its steps in the form that the network learns from."""
    network, settings = config.network, config.replay
    count = config.batch_size // (settings.sequence_length if network.core else 1)
    sampler = _sampler(config, replay, count, runner)
    if config.rollout.steps:
        decay = config.rollout.trace_decay
        sampler = Rollouts(replay, config.seeds, count, decay, runner)
    if network.members > 1:
        rng = Rng(config.seeds, "replay", 1)
        return Members(sampler, network.members, settings.member_share, rng)
    if not network.core:
        return sampler
    state_size = networks.online.state_size
    sequences = Sequences(sampler, settings.sequence_length, settings.burn_in, state_size)
    if isinstance(sampler, Rollouts):
        sampler.in_order = sequences.whole_replay
    return sequences


def _sampler(config: Config, replay: Transitions, count: int, runner: Runner) -> samplers.Sampler:
    settings, arguments = config.replay, (replay, config.seeds, count)
    if not settings.enabled:
        since_last_update = max(config.num_envs, round(config.steps_per_update))
        return samplers.Newest(replay, config.seeds, since_last_update)
    if names.is_outside(settings.sampler):
        entry = {"_target_": settings.sampler, **settings.sampler_kwargs}
        return samplers.SamplerPerSeed(*arguments, parts.resolve("replay.sampler", entry))
    if settings.sampler == "prioritized":
        return samplers.Prioritized(*arguments, settings.alpha, settings.beta, runner)
    return samplers.Sampler(*arguments)


def _exploration_rule(config: Config) -> Rule:
    """A rule with state is a class, made with the (seeds, envs) shape."""
    rule, kwargs = (
        names.resolve("exploration.rule", config.exploration.rule, RULES),
        config.exploration.kwargs,
    )
    if rule is boltzmann:
        temperature = kwargs.get("temperature", 1)
        is_valid = isinstance(temperature, int | float) and temperature > 0
        require(is_valid, f"exploration.kwargs.temperature must be above 0, not {temperature}")
    if not isinstance(rule, type):
        return parts.bind("exploration.kwargs", rule, **kwargs)
    require(
        hasattr(rule, "state_dict"),
        "exploration.rule: a class must be a dqn.state.Stateful, so that the run can resume",
    )
    return parts.call("exploration.kwargs", rule, (config.num_seeds, config.num_envs), **kwargs)


def _present(entries: Mapping[str, Any]) -> dict[str, Any]:
    """null takes out an entry that a preset or an agent has put in."""
    return {name: entry for name, entry in entries.items() if entry is not None}
