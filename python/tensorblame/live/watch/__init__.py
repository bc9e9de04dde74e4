"""Shows a job that is recording, from its traces alone."""
