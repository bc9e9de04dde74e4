"""Keeps secrets out of traces and reports. Each module allows by rule, and drops the rest."""
