"""The errors that are printed without a traceback."""

import re


class UserError(Exception):
    """The user's input is wrong. The message names the place, the cause and the way out. Exit status 2."""


class BadMedia(UserError):
    """One clip or image cannot be used. Work on the others can go on."""


class PluginError(UserError):
    """A plug-in raised, or returned nonsense, for the clip that the message names."""


class RewardUnavailable(UserError):
    """A plug-in's server or model can score no clip at all, so there is no use in trying the others."""


class RunError(Exception):
    """A stage or a server failed, and has already said why. Exit status 1."""


class Interrupted(RunError):
    """A run or a stage was told to stop. What it had finished is kept."""


class Reported(SystemExit):
    """A child process failed, and has said why. Its exit status is passed on."""


def without_passwords(text: str) -> str:
    """Return the text without the user and password of any server's address in it."""
    return re.sub(r"//[^/@\s]+@", "//", text)


def shortage(error: BaseException) -> str | None:
    """Return what to say if the machine ran out of disk or memory. Each library has its own exception for that."""
    text = str(error).lower()
    if any(words in text for words in ("no space left", "disk quota", "disk is full")):
        return f"The disk is full ({error}). Nothing finished is lost: free some space, and run the same command."
    if isinstance(error, MemoryError) or any(words in text for words in ("out of memory", "can't allocate memory")):
        return (
            "Out of memory. These lower it: compute.offload=true, generator.fp8=true, compute.parallelism=fsdp, "
            "and less of generator.frames, generator.width, generator.height, finetune.rank or compute.processes."
        )
    return shortage(error.__cause__) if error.__cause__ else None
