import pytest

from sb3_maxent.compiling import acting, inductor, switch


@pytest.fixture
def graphs(monkeypatch):
    """Run traced graphs operator by operator, which needs no compiler and takes seconds. Give their keys in the cache."""
    keys = []

    def load_graph(graph, examples, *_messages):
        keys.append(inductor._cache_key(graph, examples))
        return lambda inputs: list(graph(*[tensor.detach() for tensor in inputs]))

    for module in (acting, inductor, switch):
        monkeypatch.setattr(module, "compiler_version", lambda: "none")
    for module in (acting, switch):
        monkeypatch.setattr(module, "load_library", load_graph)
    return keys
