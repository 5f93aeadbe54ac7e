"""glmtool worker"""


def worker() -> None:
    """To be written."""
    raise NotImplementedError
