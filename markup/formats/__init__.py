"""Reply formats, as data."""
