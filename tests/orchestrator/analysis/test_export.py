import csv
import io
import re
import shutil
import subprocess

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from orchestrator.analysis.export import MAX_DOCUMENT_ROWS, MAX_TABLE_ROWS, export
from orchestrator.analysis.text_tables import TextTable
from workers.errors import InputError

AWKWARD = ["<script>", '"it\'s"', "5% & $x^2$ #1", "a_b _c_", "[1]", "*", "=1+1", "a|b", "\\x{y}~", "--", "!`"]


def exported(frame, kind, width=None):
    export(pl.LazyFrame(frame), kind, file := io.BytesIO(), width)
    return file.getvalue().decode()


def test_csv_holds_no_formula_and_keeps_numbers_and_other_text():
    texts = ["=1+1", "@x", "+a", "-a", "-1", "00123", '猫,"x"\n']
    header, *rows = csv.reader(io.StringIO(exported({"=name": texts, "value": [-0.5] * 7}, "csv")))
    assert header == ["'=name", "value"]
    assert rows == [[text, "-0.5"] for text in ("'=1+1", "'@x", "'+a", "'-a", "-1", "00123", '猫,"x"\n')]


@pytest.mark.parametrize("kind", ["table", "csv", "markdown", "latex"])
def test_lists_bytes_nulls_and_no_rows_can_be_written(kind):
    frame = pl.DataFrame({"seeds": [[1, 2], None], "png": [b"ab", None], "ok": [True, None]})
    assert "1, 2" in exported(frame, kind) and "png" in exported(frame.clear(), kind)


@given(st.lists(st.sampled_from([*AWKWARD, "猫", "&amp;", "![a](b)", "`"]), min_size=1, max_size=3).map("".join))
def test_markdown_renders_back_to_the_same_text(text):
    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(exported({"a": [text]}, "markdown"))
    _, cell = (token.children for token in tokens if token.type == "inline")
    assert {part.type for part in cell} == {"text"} and "".join(part.content for part in cell) == text


def test_latex_leaves_no_special_sign_bare():
    lines = exported({"a_b": [*AWKWARD, "猫"], "n": range(12)}, "latex").splitlines()
    assert lines[:4] == [r"\begin{tabular}{lr}", r"\toprule", r"a\_b & n \\", r"\midrule"] and r"猫 & 11 \\" in lines
    for line in lines[4:-2]:
        assert not re.search(r'(?<!\\)[%$#_&]|[<>|^~"]|^[\[*]|--', line.rpartition(" & ")[0])


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles(tmp_path):
    table = TextTable(["a_b", "%"], [[text, "1"] for text in AWKWARD], [False, True], [("", 1), ("x_y", 1)]).latex()
    preamble = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "t.tex").write_text(f"{preamble}\n{table}\\end{{document}}")
    done = subprocess.run(["pdflatex", "-halt-on-error", "t"], cwd=tmp_path, capture_output=True, text=True, input="")
    assert done.returncode == 0, done.stdout


def test_the_terminal_table_shows_options_as_given_and_obeys_no_escape():
    frame = {
        "name": ["\x1b[2J猫"],
        "model_lr": [2e-5],
        "tpr": [2 / 3],
        "attack_size": pl.Series([None], dtype=pl.Int64),
    }
    header, _, row, hidden = exported(frame, "table").splitlines()
    assert header.split() == ["name", "model_lr", "tpr"] and row.split() == [r"\x1b[2J猫", "2e-05", "0.6667"]
    assert "1 option column" in hidden


def test_wide_and_long_answers_are_cut_openly():
    wide = exported({f"column_{index}": [index] for index in range(20)}, "table", width=40)
    assert max(map(len, wide.splitlines())) <= 40 and wide.count("column_") == 20
    assert f"first {MAX_TABLE_ROWS} rows" in exported({"a": range(MAX_TABLE_ROWS + 1)}, "table")
    with pytest.raises(InputError, match="LIMIT"):
        exported({"a": range(MAX_DOCUMENT_ROWS + 1)}, "latex")
