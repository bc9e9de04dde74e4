"""A diagnosis goes in and text comes out."""
