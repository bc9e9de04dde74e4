"""Plug-ins for the tools that users work in."""
