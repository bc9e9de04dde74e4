"""The command line. Each verb that `main` lists has a module of its name; the rest serve them."""
