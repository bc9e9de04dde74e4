"""The host's memory, the GPU driver, and the place of this process in its job."""
