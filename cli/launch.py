"""glmtool launch"""


def launch() -> None:
    """To be written."""
    raise NotImplementedError
