"""The Python interface. It needs no workspace, Prefect, DVC or MLflow. Import these names from `anialign`."""

from importlib import import_module
from typing import Any

MODULES = {
    "api.reward": ["Reward"],
    "api.generator": ["Generator"],
    "api.alignment": ["evaluate", "train"],
    "errors": ["UserError"],
    "models.rewards.base": ["Sample"],
    "models.sampling.store": ["Condition"],
    "models.algorithms.base": ["Algorithm", "Example"],
    "models.generators.base": ["Family", "Preset", "Sampler", "Tuning"],
    "models.generators.shapes": ["Limits"],
    "models.generators.model": ["GeneratorModel"],
    "models.generators.cogvideox": ["CogVideoXFamily"],
    "models.generators.wan": ["WanFamily"],
}
__all__ = [name for names in MODULES.values() for name in names]


def __getattr__(name: str) -> Any:
    # Lazy, so that `anialign --help` does not wait for the models.
    for module, names in MODULES.items():
        if name in names:
            return getattr(import_module(f"anialign.{module}"), name)
    raise AttributeError(f"module 'anialign' has no attribute {name!r}")
