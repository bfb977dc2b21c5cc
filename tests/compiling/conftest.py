import pytest

from sb3_maxent.compiling import switch


@pytest.fixture
def graphs(monkeypatch):
    """Run traced graphs operator by operator, which needs no compiler and takes seconds. Give the list of their codes."""
    codes = []

    def load_graph(graph, _examples, _verbose):
        codes.append(graph.code)
        return lambda inputs: list(graph(*[tensor.detach() for tensor in inputs]))

    monkeypatch.setattr(switch, "compiler_version", lambda: "none")
    monkeypatch.setattr(switch, "load_library", load_graph)
    return codes
