"""Turns typed facts into sentences. No logic reads what it writes."""
