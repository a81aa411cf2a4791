"""The exceptions whose messages are written for users."""


class MaskwrightError(Exception):
    """An error that the user can put right. Its message names the cause and the cure."""


class CancelledError(MaskwrightError):
    """A run was stopped on request, by a signal or by `cancel`. It is saved and can be resumed."""


class WriteError(MaskwrightError, OSError):
    """A file can't be written, as on a full disk. It is an OSError too, with its `errno`."""
