"""The machine, and the place of this process in its job."""
