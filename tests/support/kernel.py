"""A notebook in a real kernel, run cell by cell."""

import contextlib
import os
import textwrap

import nbformat
from nbclient import NotebookClient


class Outputs(list):
    def of_type(self, output_type):
        return [output for output in self if output.output_type == output_type]

    def stream(self, name):
        return "".join(output.text for output in self.of_type("stream") if output.name == name)

    @property
    def errors(self):
        return [error.ename for error in self.of_type("error")]

    @property
    def results(self):
        return [result.data["text/plain"] for result in self.of_type("execute_result")]

    @property
    def reports(self):
        return [shown.data["text/plain"] for shown in self.of_type("display_data")]

    @property
    def report(self):
        """The only one, on a single line."""
        assert (len(self.reports), self.stream("stderr")) == (1, ""), self
        return " ".join(self.reports[0].split())


class Notebook:
    def __init__(self, client):
        self._client = client
        self.count = 0  # of the latest cell

    def attempt(self, source):
        cells = self._client.nb.cells
        cells.append(nbformat.v4.new_code_cell(textwrap.dedent(source).strip("\n")))
        cell = self._client.execute_cell(cells[-1], len(cells) - 1)
        self.count = cell.execution_count
        return Outputs(cell.outputs)

    def run(self, source):
        outputs = self.attempt(source)
        assert not outputs.errors, outputs
        return outputs

    def printed(self, expression):
        return self.run(f"print({expression})").stream("stdout").strip()


@contextlib.contextmanager
def open_notebook(folder):
    client = NotebookClient(nbformat.v4.new_notebook(), allow_errors=True, timeout=300)
    with client.setup_kernel(env={**os.environ, "IPYTHONDIR": str(folder)}):
        yield Notebook(client)
