from pathlib import Path

import pytest

import tfgraph


@pytest.fixture
def models():
    """The folder of small exported models; `export.py` there says what each computes."""
    return Path(__file__).parents[2] / "tests/models"


@pytest.fixture
def graph(tmp_path):
    """Loads a graph in compact text."""

    def load(text, **options):
        (tmp_path / "graph.tfgraph").write_text(text)
        return tfgraph.load(tmp_path / "graph.tfgraph", **options)

    return load
