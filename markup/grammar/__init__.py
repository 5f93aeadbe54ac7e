"""Build one grammar, in llguidance's Lark, from a reply format and a request's schemas."""

from .reply import Constraint, reply_grammar
from .rules import schema_grammar

__all__ = ["Constraint", "reply_grammar", "schema_grammar"]
