"""Aligns anime image-to-video models with human feedback."""

from typing import TYPE_CHECKING

from anialign.config.environment import apply_defaults

apply_defaults()

if TYPE_CHECKING:
    from anialign.api.alignment import evaluate as evaluate
    from anialign.api.alignment import train as train
    from anialign.api.generator import Generator as Generator
    from anialign.api.reward import Reward as Reward

from anialign.api import __all__ as __all__  # noqa: E402
from anialign.api import __getattr__ as __getattr__  # noqa: E402
