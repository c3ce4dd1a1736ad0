"""Which edits of the code change its results, and so the names under which samples and adapters are stored."""

from collections.abc import Iterable
from pathlib import Path

from anialign.io.fingerprints import source_digest

SAME_RESULTS: dict[str, str] = {
    "5d0b77fe656bc790e2226fd7": "",  # generators/model.py
    "b8ebf5b7c6c5a950a6df0dce": "",  # generators/parts.py
    "7bfff3a0b422251e4b0ebb36": "",  # generators/stored_weights.py
    "892bc316151c81856e0fe070": "",  # generators/lora/layouts.py
    "c66755dff5675be6dfe9b6f7": "",  # generators/lora/weights.py
    "9c901df50b15a8699afe78cc": "",  # generators/lora/loading.py
    "18349b95b1a4ffa2616abb9f": "",  # generators/lora/adapter.py
    "a32a526a37c250cda677355b": "",  # generators/cogvideox/model.py
    "ca0171fa1b08784b302c6ba4": "",  # generators/wan/model.py
    "e5b25f1b5535221dc9897017": "",  # training/data.py
    "ed88a568868e3c2bbb890aef": "",  # training/loop.py
    "c2e4bd6b56c2cee008151250": "",  # training/rollouts.py
    "bde9d4fd8146bec18398d503": "",  # training/trainer.py
    "1ade0085014ddbe63e146a97": "",  # algorithms/__init__.py
    "742fd2e682f909a5182cfc16": "",  # algorithms/base.py
    "ab5f3a051da35839707578e4": "",  # algorithms/dpo.py
    "4b1f5aee59ccb6872b022f78": "",  # algorithms/gapo.py
    "f4b03d35e483afa7a9f6c877": "",  # algorithms/sft.py
    "e50019a6c204bee8d2e32f18": "",  # training/probes.py
    "a03f3a82a4aaabb90712de39": "",  # training/selection.py
    "2e22086a410920ffaf3c2ac5": "",  # training/steering.py
    "4c0bf24fee236506517e1164": "",  # algorithms/online.py
}
"""From a module's `source_digest` to that of earlier code that gives the same results. Empty: the first release's.

Any other edit makes new clips and adapters. After an edit that changes no result, put the module's new hash here.
After one that does, map the new hash to itself. A test asks for one or the other.
"""


def code_version(files: Iterable[Path]) -> list[str]:
    """Return the hashes of those files whose results may differ from the first release's."""
    return sorted(filter(None, (SAME_RESULTS.get(digest, digest) for digest in map(source_digest, files))))
