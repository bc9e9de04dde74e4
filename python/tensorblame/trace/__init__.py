"""The typed model of a run, and its reader."""
