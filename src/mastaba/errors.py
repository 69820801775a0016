"""The errors that are the user's to fix. The command line prints them without a traceback."""


class InputError(ValueError):
    """Bad data, a bad file or a bad setting. The message names the cause and the place."""
