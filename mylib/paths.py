"""Tianshou's deeper import paths. Each is made on import, from names that live elsewhere."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_EXTRAS = "utils.stand_ins"
_WORKERS = "env.vector.handles"
_MODEL_FREE = "A2C C51 DDPG DQN FQF IQN NPG PG PPO QRDQN Rainbow REDQ SAC TD3 TRPO"
_POLICIES = {
    "imitation": dict(base="Imitation", bcq="BCQ", cql="CQL", gail="GAIL", td3_bc="TD3BC")
    | dict(discrete_bcq="DiscreteBCQ", discrete_cql="DiscreteCQL", discrete_crr="DiscreteCRR"),
    "modelbased": dict(icm="ICM"),
    "modelfree": {name.lower(): name for name in _MODEL_FREE.split()}
    | dict(bdq="BranchingDQN", discrete_sac="DiscreteSAC"),
}

#: For each path, the modules that its names live in.
PATHS: dict[str, dict[str, str]] = {
    "data.buffer.base": {"data": "ReplayBuffer"},
    "data.buffer.cached": {"data": "CachedReplayBuffer"},
    "data.buffer.her": {"data": "HERReplayBuffer"},
    "data.buffer.manager": {
        "data": "ReplayBufferManager PrioritizedReplayBufferManager HERReplayBufferManager"
    },
    "data.buffer.prio": {"data": "PrioritizedReplayBuffer"},
    "data.buffer.vecbuf": {
        "data": "VectorReplayBuffer PrioritizedVectorReplayBuffer HERVectorReplayBuffer"
    },
    "data.collector": {"data": "Collector AsyncCollector"},
    "data.utils": {},
    "data.utils.converter": {
        "data": "to_numpy to_torch to_torch_as",
        "data.formats.groups": "to_hdf5 from_hdf5",
    },
    "data.utils.segtree": {"data": "SegmentTree"},
    "env.gym_wrappers": {
        "env": "ContinuousToDiscrete MultiDiscreteToDiscrete TruncatedAsTerminated"
    },
    "env.pettingzoo_env": {"env": "PettingZooEnv"},
    "env.utils": {_EXTRAS: "CloudpickleWrapper ENV_TYPE gym_new_venv_step_type"},
    "env.venv_wrappers": {"env": "VectorEnvWrapper VectorEnvNormObs"},
    "env.venvs": {
        "env": "BaseVectorEnv DummyVectorEnv SubprocVectorEnv ShmemVectorEnv RayVectorEnv"
    },
    "env.worker": {_WORKERS: "EnvWorker DummyEnvWorker SubprocEnvWorker", _EXTRAS: "RayEnvWorker"},
    "env.worker.base": {_WORKERS: "EnvWorker"},
    "env.worker.dummy": {_WORKERS: "DummyEnvWorker"},
    "env.worker.ray": {_EXTRAS: "RayEnvWorker"},
    "env.worker.subproc": {_WORKERS: "SubprocEnvWorker", _EXTRAS: "ShArray"},
    "exploration.random": {"exploration": "BaseNoise GaussianNoise OUNoise"},
    "policy.modelbased": {},
    "policy.modelbased.psrl": {"policy.posterior": "PSRLModel PSRLPolicy"},
    "policy.modelfree": {},
    "policy.multiagent": {},
    "policy.multiagent.mapolicy": {"policy": "MultiAgentPolicyManager"},
    **{
        f"policy.{package}.{module}": {"policy": f"{name}Policy"}
        for package, modules in _POLICIES.items()
        for module, name in modules.items()
    },
    "trainer.utils": {"trainer": "test_episode gather_info"},
    "utils.logger": {},
    "utils.logger.base": {"logger": "BaseLogger LazyLogger", _EXTRAS: "LOG_DATA_TYPE"},
    "utils.logger.tensorboard": {"logger": "TensorboardLogger BasicLogger"},
    "utils.logger.wandb": {"logger": "WandbLogger"},
    "utils.lr_scheduler": {"core": "MultipleLRSchedulers"},
    "utils.progress_bar": {_EXTRAS: "DummyTqdm tqdm_config"},
    "utils.statistics": {"core": "MovAvg RunningMeanStd"},
    "utils.warning": {_EXTRAS: "deprecation"},
}


class _Finder:
    """Python's protocols for finding a module and for loading one."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        package, _, within = name.partition(".")
        if package != "mylib" or within not in PATHS:
            return None
        is_package = any(other.startswith(f"{within}.") for other in PATHS)
        return ModuleSpec(name, self, is_package=is_package)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None: ...

    def exec_module(self, module: ModuleType) -> None:
        listed = PATHS[module.__name__.partition(".")[2]]
        homes = {name: home for home, names in listed.items() for name in names.split()}

        def find(name: str) -> Any:
            if name not in homes:
                raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
            return getattr(import_module(f"mylib.{homes[name]}"), name)

        vars(module).update(__all__=list(homes), __getattr__=find)


def install() -> None:
    sys.meta_path.append(_Finder())
