"""A format and a request's schemas as one grammar, in llguidance's dialect of Lark."""

from .reply import Constraint, reply_grammar
from .rules import schema_grammar

__all__ = ["Constraint", "reply_grammar", "schema_grammar"]
