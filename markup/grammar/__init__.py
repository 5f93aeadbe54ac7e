"""Build one grammar, in llguidance's Lark, from a reply format and a request's schemas."""
