"""Which objects hold memory, in the names of the program."""
