"""The command line. One file holds one verb."""
