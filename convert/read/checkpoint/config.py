"""Typed access to a JSON config, with errors that name the file and the key."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ....report import GlmtoolError, InputError, UnsupportedError, excerpt
from ....storage.source import Source

_MAX_INTEGER = 2**31 - 1
_FLOAT32_RANGE = (1.2e-38, 3.4e38)


@dataclass(frozen=True)
class Config:
    """A JSON object of settings. A null key is absent, and one with no default is required."""

    values: Mapping[str, Any]
    where: str

    @staticmethod
    def read(source: Source, file: str) -> "Config":
        """Read a source's JSON file. One that is absent gives an empty config."""
        return Config(source.read_json(file), source.describe(file))

    def get(self, key: str, default: Any = None) -> Any:
        value = self.values.get(key)
        return default if value is None else value

    def integer(
        self, key: str, default: int | None = None, *, least: int = 1, most: int = _MAX_INTEGER
    ) -> int:
        """Return a whole number within limits, or raise an error that names the key."""
        value = self._present(key, default)
        if not (_is_number(value) and least <= value <= most and value == int(value)):
            raise self.invalid(key, f"a whole number from {least} to {most}")
        return int(value)

    def number(self, key: str, default: float | None = None) -> float:
        """Return a positive number that fits in 32 bits, or raise an error that names the key."""
        value = self._present(key, default)
        if not (_is_number(value) and _FLOAT32_RANGE[0] <= value <= _FLOAT32_RANGE[1]):
            raise self.invalid(key, "a positive number that fits in 32 bits")
        return float(value)

    def flag(self, key: str, default: bool) -> bool:
        value = self._present(key, default)
        if value not in (True, False):
            raise self.invalid(key, "true or false")
        return bool(value)

    def section(self, key: str) -> "Config":
        """Return a nested object as a config. An absent one is empty."""
        value = self.get(key, {})
        if not isinstance(value, dict):
            raise self.invalid(key, "an object")
        return Config(value, f"{key} in {self.where}")

    def with_defaults(self, defaults: Mapping[str, Any]) -> "Config":
        """Return a copy with the absent keys filled in, as a transformers config class does."""
        return Config({**defaults, **self.values}, self.where)

    def with_values(self, values: Mapping[str, Any]) -> "Config":
        return Config({**self.values, **values}, self.where)

    def require(self, key: str, *supported: Any) -> None:
        """Refuse a setting that changes the mathematics in a way that llama.cpp cannot follow."""
        if self.get(key, supported[0]) not in supported:
            raise self.unsupported(key, f"llama.cpp computes only {excerpt(supported[0])}")

    def require_each(self, **supported: Any) -> None:
        """Refuse any of these keys that is set to another value than the one given."""
        for key, value in supported.items():
            self.require(key, value)

    def invalid(self, key: str, expected: str) -> GlmtoolError:
        """Return the error for a value that is not what was `expected`."""
        found = excerpt(self.values.get(key))
        return InputError(f"{key} in {self.where} must be {expected}, and is {found}.")

    def unsupported(self, key: str, reason: str) -> GlmtoolError:
        """Return the error for a valid value that cannot be converted."""
        found = excerpt(self.values.get(key))
        return UnsupportedError(f"{key} in {self.where} is {found}, and {reason}.")

    def _present(self, key: str, default: Any) -> Any:
        value = self.get(key, default)
        if value is None:
            raise InputError(f"{self.where} has no {key}.", "Restore it from the original model.")
        return value


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)
