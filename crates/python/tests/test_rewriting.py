import numpy as np
import pytest

import tfgraph


def test_optimize_keeps_signatures_variables_and_assets(models, tmp_path):
    tfgraph.optimize(models / "vocabulary", tmp_path / "out")
    outputs = tfgraph.load(tmp_path / "out").signatures["serving_default"](word=["red"])
    assert {key: value.tolist() for key, value in outputs.items()} == {"count": [9], "line": [0], "motto": b"hello"}


def test_optimize_rewrites_a_graph(graph, tmp_path):
    small = tfgraph.optimize(graph("input x: f32[?]; a = Neg(x); b = Neg(a); y = Exp(b)"), tmp_path / "out.pbtxt")
    assert "Neg" not in (tmp_path / "out.pbtxt").read_text()
    assert small.run("y", {"x": [0]}) == [1]


def test_freeze_takes_the_present_variables(models, tmp_path):
    model = tfgraph.load(models / "scale")
    model.signatures["train"](step=[1, 1])
    tfgraph.freeze(model, tmp_path / "frozen.pb")
    serve = model.signatures["serving_default"]
    result = tfgraph.load(tmp_path / "frozen.pb").run(serve.outputs["y"].name, {serve.inputs["x"].name: [[1, 1]]})
    assert result.tolist() == [[4, 5]]


def test_quantize_makes_a_smaller_model_with_close_results(graph, tmp_path):
    random = np.random.default_rng(0)
    weights = ", ".join(map(str, random.standard_normal(128 * 128)))
    model, x = graph(f"input x: f32[?,128]; y = MatMul(x, f32[128,128]{{{weights}}})"), random.random((16, 128))
    small = tfgraph.quantize(model, tmp_path / "small.pb", samples=[{"x": x}])
    assert (tmp_path / "small.pb").stat().st_size < 2 * 128 * 128
    np.testing.assert_allclose(small.run("y", {"x": x}), model.run("y", {"x": x}), atol=0.5)


def test_saving_replaces_only_a_saved_model(models, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(tfgraph.Error, match="^ALREADY_EXISTS"):
        tfgraph.load(models / "scale").save(tmp_path)

    tfgraph.load(models / "vocabulary").save(tmp_path / "out")
    (tmp_path / "notes.txt").rename(tmp_path / "out/notes.txt")
    tfgraph.load(models / "scale").save(tmp_path / "out")
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["notes.txt", "saved_model.pb", "variables"]
