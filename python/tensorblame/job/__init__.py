"""Jobs of many processes: which files belong together, and one diagnosis of them all."""
