"""A trace in, the figures for charts out. Nothing here knows how they are drawn."""
