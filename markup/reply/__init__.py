"""The one parser: a reply's tokens in, events out."""
