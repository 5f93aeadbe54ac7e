"""Chat syntax in pure Python: the template sandbox, reply formats as data, and the one parser."""
