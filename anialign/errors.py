"""The errors that are printed without a traceback."""


class UserError(Exception):
    """The user's input is wrong. The message names the place, the cause and the way out. Exit status 2."""


class BadMedia(UserError):
    """One clip or image cannot be used. Work on the others can go on."""


class RunError(Exception):
    """A stage or a server failed, and has already said why. Exit status 1."""


class Interrupted(RunError):
    """A stage was told to stop, and has saved its work."""
