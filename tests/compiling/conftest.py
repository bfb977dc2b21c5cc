import pytest

from sb3_maxent.compiling import acting, inductor, switch, timing


@pytest.fixture(autouse=True)
def any_run_is_long(monkeypatch):
    """Nothing is built ahead either, unless a test asks for that."""
    monkeypatch.setattr(timing, "PAYBACK_UPDATES", {True: -(10**6), False: -(10**6)})
    for module in (acting, switch):
        monkeypatch.setattr(module, "has_spare_core", lambda: False)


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
