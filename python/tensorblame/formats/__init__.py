"""Readers that turn a file into a model.Trace."""
