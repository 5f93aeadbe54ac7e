"""The version of glmtool."""

VERSION = "0.1.0"
