"""The scoreboard's page, what its generator refuses, and its reproducers."""

import ast
import runpy

import pytest

import qref
from qref.conformance import select_cases
from qref.conformance.runtimes import runtime_names
from scoreboard import page, recording, sources

# ggml's need its libraries, and run in conformance/test_ggml_runtime.py.
REPRODUCERS = sorted(p for p in sources.FOLDER.glob("reproducers/[!_]*.py") if "ggml" not in p.stem)
FAILING, PASSING = "norm/rms/float32/tiny", "norm/rms/float32/ordinary"


def test_the_page_is_that_of_the_recorded_results():
    assert page.PAGE.read_text("utf-8") == page.render(), "run python -m scoreboard --page"


def test_every_adapter_has_a_row_and_patterns_that_match():
    recorded = sorted(path.stem for path in sources.FOLDER.glob("results/*.json"))
    assert recorded == sources.runtime_names() == sorted(runtime_names())
    for name in recorded:
        assert select_cases(*sources.read_settings(name)["patterns"], large=False)


@pytest.fixture
def published(tmp_path):
    """Records a runtime with one failure, under the given line of known failures."""

    def publish(line, mistake="", cause="It drops eps."):
        files = {
            "runtimes/toy.toml": 'title = "Toy"\nabout = "A toy."',
            "known-failures/toy.txt": f"qref-known-failures 1\n{line}\n",
            "reproducers/toy_eps.py": f'"""Bug: no eps.\n\n{cause}\n"""',
            "results/toy.json": "",
        }
        for name, text in files.items():
            (tmp_path / name).parent.mkdir()
            (tmp_path / name).write_text(text)
        results = [
            {"id": FAILING, "verdict": "fail", "mistake": mistake},
            {"id": PASSING, "verdict": "exact"},
            {"id": "norm/l2/float32/tiny", "verdict": "unsupported", "message": "L2 norms"},
        ]
        recording.record("toy", {"name": "toy 1.0", "results": results}, "an abacus", tmp_path)
        return " ".join(page.render(sources.read_rows(tmp_path)).split())

    return publish


def test_an_explained_failure_is_published_with_its_reproducer(published):
    text = published(f"{FAILING}  see toy_eps.py", "no-eps", "This is `no-eps`.")
    assert "| [Toy](#toy) | 1.0 | an abacus | 1 | 0 | 1 | 1 | 1 bug |" in text
    assert "| `norm` | 1/0/**1**/1 |" in text and "Unsupported: L2 norms (1)." in text
    assert f"`{FAILING}`. [Reproducer](../scoreboard/reproducers/toy_eps.py)" in text


@pytest.mark.parametrize(
    ("line", "mistake", "refusal"),
    [
        ("", "", "does not say why"),
        (f"{FAILING}  it just does", "", "names no file"),
        (f"{FAILING}  see gone.py", "", "names no file"),
        ("norm/rms  see toy_eps.py", "", f"toy passes {PASSING}"),
        ("norm/gone  see toy_eps.py", "", "matches no case"),
        (f"{FAILING}  see toy_eps.py", "no-eps", "accused of `no-eps`"),
    ],
)
def test_what_is_not_explained_is_refused(published, line, mistake, refusal):
    with pytest.raises(qref.QrefError, match=refusal):
        published(line, mistake)


def test_no_reproducer_imports_qref():
    for path in sources.FOLDER.glob("reproducers/*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                assert "qref" not in ast.unparse(node), path.name


@pytest.mark.slow
@pytest.mark.parametrize("path", REPRODUCERS, ids=lambda path: path.stem)
def test_a_reproducer_still_reproduces(path, monkeypatch):
    """In this process, so that each runtime is imported once."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.syspath_prepend(path.parent)
    assert "assert " in path.read_text("utf-8")
    try:
        runpy.run_path(str(path), run_name="__main__")
    except SystemExit as stop:
        if stop.code != 77:
            raise
        pytest.skip("it needs another machine")
