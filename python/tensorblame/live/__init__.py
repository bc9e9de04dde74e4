"""Looks at a job while it runs: `attach` and `watch`."""
