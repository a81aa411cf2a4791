"""The one exception that is meant for people."""


class MaskwrightError(Exception):
    """A refusal. Its message names the file or option, the cause and the cure."""
