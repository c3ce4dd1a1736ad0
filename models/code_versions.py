"""Which edits of the code change its results, and so the names under which samples and adapters are stored."""

from collections.abc import Iterable
from pathlib import Path

from anialign.io.fingerprints import source_digest

SAME_RESULTS: dict[str, str] = {
    "8aa16fdeb6ff9130f156dc03": "",  # generators/model.py
    "2be67283c276ba38a6ce9ef3": "",  # generators/parts.py
    "0640f25131bb8c28ca28f3ec": "",  # generators/lora/loading.py
    "e1ef4a84e30999a38742fe3f": "",  # generators/lora/adapter.py
    "43c0a0d7cbe0c101e479236e": "",  # generators/cogvideox/model.py
    "fb6588dd276437ac3a42f7a1": "",  # generators/wan/model.py
    "e5b25f1b5535221dc9897017": "",  # training/data.py
    "a5b72a54f182f425401e8574": "",  # training/loop.py
    "cd8a950563a50ad3866be95e": "",  # training/rollouts.py
    "4354490cbeb8e915750a9542": "",  # training/trainer.py
    "1cecb952d2f9f12cc1f11f3a": "",  # algorithms/__init__.py
    "fdf670ac1c79b5de99400163": "",  # algorithms/base.py
    "ab5f3a051da35839707578e4": "",  # algorithms/dpo.py
    "4b1f5aee59ccb6872b022f78": "",  # algorithms/gapo.py
    "774fee1ad6455cb3cb59d157": "",  # algorithms/sft.py
}
"""From a module's `source_digest` to that of earlier code that gives the same results. Empty: the first release's.

Any other edit makes new clips and adapters. After an edit that changes no result, put the module's new hash here.
After one that does, map the new hash to itself. A test asks for one or the other.
"""


def code_version(files: Iterable[Path]) -> list[str]:
    """Return the hashes of those files whose results may differ from the first release's."""
    return sorted(filter(None, (SAME_RESULTS.get(digest, digest) for digest in map(source_digest, files))))
