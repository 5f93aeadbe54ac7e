"""Coding agents: their settings, and finding, sharing and stopping the server that they use."""
