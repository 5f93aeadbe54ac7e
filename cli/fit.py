"""glmtool fit"""


def fit() -> None:
    """To be written."""
    raise NotImplementedError
