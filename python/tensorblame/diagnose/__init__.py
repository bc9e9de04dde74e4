"""A trace goes in and findings come out. One file holds one rule."""
