"""A paper's table, against arithmetic by hand."""

import csv
import io
import shutil
import subprocess
from statistics import fmean, stdev

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import patchsweep
from tests.synthetic import sweep_of, write_run

RATES = {
    ("badnets", "fused"): (0.9, 1.0, 0.8),
    ("badnets", "strip"): (0.95, 0.95, 0.95),
    ("wanet", "fused"): (0.7, 0.6, 0.8),
    ("wanet", "strip"): (0.1, 0.2, 0.3),
}
HOSTILE = "=a_b&c%d|e*{\\x}<b>#~$"


def rows_of(rates, failed=()):
    return [
        {"attack": attack, "defense": defense, "seed": seed, "tpr": rate, "tnr": 0.9}
        | {"health": "backdoor_failed" if (attack, seed) in failed else "ok"}
        for (attack, defense), own in rates.items()
        for seed, rate in enumerate(own)
    ]


def cells(table):
    return {row[:2]: own for row, own in zip(table.cells.rows(), table.cells.to_dicts(), strict=True)}


def lines(table):
    return list(csv.reader(io.StringIO(table.csv())))


def test_means_deviations_totals_and_bold(tmp_path):
    control = [{"attack": "none", "defense": "fused", "tnr": 0.5}]
    table = patchsweep.table(write_run(tmp_path, detection=control + rows_of(RATES)), "tpr")
    assert lines(table) == [
        ["Attack", "fused", "strip"],
        ["badnets", "90.0 ± 10.0", "95.0 ± 0.0"],
        ["wanet", "70.0 ± 10.0", "20.0 ± 10.0"],
        ["Mean", "80.0 ± 0.0", "57.5 ± 5.0"],
        ["Worst", "70.0 ± 10.0", "20.0 ± 10.0"],
    ]
    best = {place for place, cell in cells(table).items() if cell["best"]}
    assert best == {("badnets", "strip"), ("wanet", "fused"), ("Mean", "fused"), ("Worst", "fused")}
    assert (
        r"\midrule" + "\nMean & \\textbf{80.0} $\\pm$ 0.0 &" in table.latex() and "**95.0** ± 0.0" in table.markdown()
    )
    assert lines(patchsweep.table(tmp_path, "tnr"))[-2][1] == "90.0 ± 0.0"  # Without the control's 50.


def test_turning_it_changes_no_number_and_intervals_are_students(tmp_path):
    run = write_run(tmp_path, detection=rows_of(RATES))
    upright, turned = (cells(patchsweep.table(run, "tpr", rows, spread="interval")) for rows in ("attack", "defense"))
    assert {place[::-1]: cell for place, cell in turned.items()} == upright
    expected = stats.t.interval(0.95, 2, 0.575, stats.sem([0.525, 0.575, 0.625]))
    assert (upright["Mean", "strip"]["low"], upright["Mean", "strip"]["high"]) == pytest.approx(expected)


def test_failed_and_missing_cells_are_marked_and_enter_no_mean(tmp_path):
    rates = RATES | {("sig", "fused"): (0.0,) * 3, ("badnets", "ted"): (1.0,) * 3}
    failed = {("sig", 0), ("sig", 1), ("sig", 2), ("wanet", 2)}
    table = patchsweep.table(write_run(tmp_path, state="failed", detection=rows_of(rates, failed)), spread="none")
    assert lines(table)[1:5] == [
        ["badnets", "90.0", "95.0", "100.0"],
        ["wanet", "65.0 (2 of 3 seeds)", "15.0 (2 of 3 seeds)", ""],
        ["sig", "0.0†", "", ""],
        ["Mean", "77.5 (some seeds)", "55.0 (some seeds)", "100.0 (1 of 2)"],
    ]
    assert cells(table)["Mean", "fused"]["best"] and not cells(table)["Mean", "ted"]["best"]
    assert all(words in " ".join(table.notes) for words in ("backdoor failed", "leave out sig", "Partial results"))


def test_an_oracle_is_marked_and_never_best_and_a_low_asr_is(tmp_path):
    settings = [("spectre", True, 0.0), ("spectre", False, 0.5), ("fused", None, 0.2)]
    rows = [
        {"attack": attack, "cleanser": name, "cleanser_oracle": oracle, "asr": asr + extra}
        for attack, extra in (("badnets", 0), ("wanet", 0.1))
        for name, oracle, asr in settings
    ]
    table = patchsweep.table(write_run(tmp_path, cleansing=rows), "asr")
    assert lines(table)[-2:] == [["Mean", "5.0‡", "55.0", "25.0"], ["Worst", "10.0‡", "60.0", "30.0"]]
    assert set(table.cells.filter("best")["cleanser"]) == {"fused"}


def test_only_methods_on_the_same_attack_compete(tmp_path):
    table = patchsweep.table(write_run(tmp_path, detection=rows_of(RATES)), "tpr", "dataset", "attack,defense")
    assert table.cells.filter("best").select("attack", "defense").rows() == [("badnets", "strip"), ("wanet", "fused")]


def test_settings_are_never_averaged(tmp_path):
    rows = sweep_of({"defense": "fused", "tpr": 0.5}, defense_fpr=[0.01, 0.05], attack_rate=[0.1, 0.2])
    run = write_run(tmp_path / "a", detection=rows)
    assert lines(patchsweep.table(run))[0] == ["Attack", "fused fpr=0.01", "fused fpr=0.05"]
    assert lines(patchsweep.table(run, rows="attack_rate", columns="defense_fpr"))[1] == ["0.1", "50.0", "50.0"]
    with pytest.raises(patchsweep.InputError, match="differ in attack_rate"):
        patchsweep.table(run, rows="dataset", columns="defense")
    # Each seed is there once, and still they are not of one setting.
    rows = [{"defense": "fused", "tpr": 0.5, "seed": seed, "model_epochs": seed + 1} for seed in (0, 1)]
    with pytest.raises(patchsweep.InputError, match="differ in model_epochs"):
        patchsweep.table(write_run(tmp_path / "b", detection=rows), rows="attack")


def test_runs_that_share_a_cell_count_once_and_must_agree(tmp_path):
    for name in "ab":
        write_run(tmp_path / name, detection=rows_of(RATES))
    assert patchsweep.table(tmp_path).csv() == patchsweep.table(tmp_path / "a").csv()
    write_run(tmp_path / "b", detection=rows_of(RATES | {("wanet", "strip"): (0, 0, 0.5)}))
    with pytest.raises(patchsweep.InputError, match="runs disagree"):
        patchsweep.table(tmp_path)
    assert lines(patchsweep.table(tmp_path, columns="run,defense"))[2][2::2] == ["20.0 ± 10.0", "16.7 ± 28.9"]


@settings(max_examples=8)
@given(st.lists(st.lists(st.floats(0, 1), min_size=3, max_size=3), min_size=2, max_size=4))
def test_totals_are_those_of_the_seeds_own_means(tmp_path_factory, rates):
    rows = rows_of({(f"a{place}", "fused"): own for place, own in enumerate(rates)})
    found = cells(patchsweep.table(write_run(tmp_path_factory.mktemp("run"), detection=rows)))
    by_seed = [fmean(each) for each in zip(*rates, strict=True)]
    assert (found["Mean", "fused"]["value"], found["Mean", "fused"]["deviation"]) == pytest.approx(
        (fmean(by_seed), stdev(by_seed)), abs=1e-12
    )
    assert found["Worst", "fused"]["value"] == pytest.approx(min(map(fmean, rates)))


def test_the_command_writes_each_format_again_and_names_stay_text(tmp_path, command):
    run = write_run(tmp_path / "run", detection=rows_of(RATES, {("wanet", 0)}))
    arguments = "table", run, "--values", "tpr,tnr", "--rename", f"wanet={HOSTILE[1:]}"
    for name in 2 * ("t.tex", "t.md", "t.csv", "t.txt"):
        assert command(*arguments, "-o", name)[0] == 0
    assert "<b>" not in (tmp_path / "t.md").read_text()
    assert lines(patchsweep.table(run, names={"wanet": HOSTILE}))[2][0] == f"'{HOSTILE}"
    (tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{t}\end{document}"
    )
    assert command(*arguments, "-o", "paper.tex")[0] == 2
    if shutil.which("pdflatex"):
        subprocess.run(["pdflatex", "-halt-on-error", "paper"], cwd=tmp_path, check=True, stdout=subprocess.DEVNULL)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"values": "trp"}, "'tpr'"),
        ({"rows": "atack"}, "'attack'"),
        ({"values": "health", "source": "detection"}, "not a number"),
        ({"where": "attack = 'x'"}, "has no row"),
        ({"where": "atack = 1"}, "no column"),
        ({"rows": "attack", "columns": "attack"}, "more than one"),
        ({"totals": "median"}, "no total"),
        ({"source": "scores"}, "no table of metrics"),
    ],
)
def test_mistakes_are_named(tmp_path, options, words):
    with pytest.raises(patchsweep.InputError, match=words):
        patchsweep.table(write_run(tmp_path, detection=rows_of(RATES)), **options)


def test_methods_on_other_data_or_patches_do_not_compete_unless_asked_to(tmp_path):
    rows = [{"defense": "bagcert", "certified_accuracy": 0.5}, {"defense": "patchguard", "certified_accuracy": 0.9}]
    for place, other in enumerate([{}, {"dataset": "gtsrb"}, {"defense_patch_size": 2}]):
        run = write_run(tmp_path / str(place), certification=[rows[0], rows[1] | other])
        assert patchsweep.table(run, rows="attack", columns="defense").cells["best"].to_list() == [False, not other]
        assert patchsweep.table(run, rows="attack", columns="defense", best="high").cells["best"].any()


def test_seeds_and_options_as_rows_and_a_lone_seed_among_many(tmp_path):
    control = [{"attack": "none", "attack_rate": None, "defense": "fused", "tnr": 0.5}]
    rows = [row | {"attack_rate": 0.1 if row["attack"] == "wanet" else 0.2} for row in rows_of(RATES)]
    run = write_run(tmp_path, detection=control + rows)
    assert lines(patchsweep.table(run, "tpr", "attack,seed", totals="both"))[2] == ["badnets", "1", "100.0", "95.0"]
    by_rate = lines(patchsweep.table(run, "tnr", "attack_rate", "defense", spread="interval"))
    assert [line[:2] for line in by_rate[3:5]] == [
        ["no backdoor", "50.0 (1 of 3 seeds)"],
        ["Mean", "90.0 [90.0, 90.0]"],
    ]
