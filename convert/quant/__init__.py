"""Output types: which one each tensor gets, and its rows in that type."""
