"""Chat syntax in pure Python: the template sandbox, and the segments of a prompt."""

__all__: list[str] = []
