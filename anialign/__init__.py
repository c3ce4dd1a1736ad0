"""Aligns anime image-to-video models with human feedback."""

from importlib import import_module
from typing import Any

from anialign.environment import apply_defaults

apply_defaults()

__all__ = ["Reward"]


def __getattr__(name: str) -> Any:
    # Lazy, so that `anialign --help` does not wait for the models.
    if name in __all__:
        return getattr(import_module("anialign.api"), name)
    raise AttributeError(f"module 'anialign' has no attribute {name!r}")
