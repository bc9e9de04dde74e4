"""How a trace marks what belongs to an IPython session."""

# The roles of the hops by which the shell keeps the results of cells, and the last error.
SHELL_RESULT, SHELL_ERROR = "shell result", "shell error"
