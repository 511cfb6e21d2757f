"""Selection on sequences, against planted factors."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from repertoires import gain, split
from samples import said

import retilt
from retilt import RetiltError, RetiltWarning, selection
from retilt.energies.rows import Sample
from retilt.energies.sparse.bags import Vocabulary
from retilt.study import read_study
from retilt.tables.sequences import spelled
from retilt.tables.table import as_table

AMINO = "ACDEFGHIKLMNPQRSTVWY"
LINEAR = {"energy": retilt.Linear()}


def generated(rows, seed, alphabet=AMINO):
    rng = np.random.default_rng(seed)
    letters, lengths = rng.choice(list(alphabet), (rows, 12)), rng.integers(8, 13, rows)
    words = ["".join(row[:length]) for row, length in zip(letters, lengths)]
    return pd.DataFrame({"junction_aa": words, "v_call": rng.choice(["V1", "V2", "V3"], rows)})


def additive(rows):
    words = rows.junction_aa.str
    letters = 1.0 * (words[2] == "W") - 1.2 * words[-2].isin(list("DEK"))
    return (letters + 0.2 * words.len() + 0.7 * (rows.v_call == "V2")).to_numpy()


def selected(rows, seed, log_q=additive, alphabet=AMINO):
    pool = generated(8 * rows, seed, alphabet)
    return pool.sample(rows, weights=np.exp(log_q(pool)), replace=True, random_state=seed)


def error(result, log_q=additive, alphabet=AMINO):
    rows = generated(3000, 9, alphabet)
    return np.std(result.tilt.log_ratio(rows) - log_q(rows)) / np.std(log_q(rows))


@pytest.fixture(scope="module")
def fitted():
    return selection.fit(generated(20_000, 1), to=selected(20_000, 2), **LINEAR)


def test_planted_factors_are_found(fitted):
    assert error(fitted) < 0.2 and fitted.diagnostics.verdict == "good"
    log_q = fitted.factors.log_q
    assert log_q[3, "W"] - log_q[3].median() == pytest.approx(1, abs=0.15)
    assert log_q[-2, "K"] - log_q[-2].median() == pytest.approx(-1.2, abs=0.2)
    assert abs(log_q[12].median()) < 0.1  # long sequences gain, but no letter of theirs does
    assert fitted.summary()["columns"] == ["junction_aa", "v_call"]
    assert len(fitted.plot().to_dict()["hconcat"]) == 2
    assert "junction_aa[-2]" in fitted.explain().columns.index[:3]


def test_a_long_motif_is_picked():
    def motif(rows):
        return 2.0 * rows.junction_aa.str.count("GATTA").to_numpy()

    sides = generated(20_000, 1, "ACGT"), selected(20_000, 2, motif, "ACGT")
    assert error(selection.fit(sides[0], to=sides[1], **LINEAR), motif, "ACGT") < 0.7


def test_the_default_learns_interactions():
    def paired(rows):
        early = rows.junction_aa.str[1] < "L"
        return np.where(early == (rows.v_call == "V1"), 0.8, -0.8)

    sides = generated(8000, 1), selected(8000, 2, paired)
    assert error(selection.fit(sides[0], to=sides[1], **LINEAR), paired) > 0.8
    assert error(selection.fit(sides[0], to=sides[1]), paired) < 0.4


@given(st.lists(st.text("ACG", min_size=1, max_size=9), min_size=1, max_size=8))
def test_bags_count_every_run(words):
    tables = spelled([as_table(words, "it"), as_table(["ACG"], "it")], "s")
    study = read_study(tables, ["length(s)"])
    sample = Sample(study.schema, [side.values for side in study.sides]).shuffle()
    vocabulary = Vocabulary.of(sample, 27)
    bags = vocabulary.of_sample(sample)
    runs = [a + b for a in "ACG" for b in "ACG"]
    runs += [run + c for run in runs for c in "ACG"]
    weights = np.arange(1.0, len(words) + 2)
    counts = [
        [sum(w.startswith(run, k) for k in range(9)) for run in runs] for w in [*words, "ACG"]
    ]
    assert bags.tdot(sample.arrange(weights))[-36:] == pytest.approx(weights @ counts)


def test_case_and_alleles_are_ignored(fitted):
    rows = generated(50, 3)
    calls = rows.v_call + np.resize(["*01", "*02,V9*01", ", V9"], 50)
    spelled = rows.assign(junction_aa=rows.junction_aa.str.lower(), v_call=calls)
    assert np.array_equal(fitted.tilt.ratio(spelled), fitted.tilt.ratio(rows))
    assert fitted.tilt.ratio(rows[7:8])[0] == fitted.tilt.ratio(rows)[7]


def test_unproductive_sequences_are_counted_and_named(fitted):
    rows = generated(2000, 3)
    rows.loc[:3, "junction_aa"] = ["CAS*F", "CA_SF", "", None]
    words = r"4 unproductive sequence.*2 empty, 1 with '\*', 1 with '_'"
    with pytest.warns(RetiltWarning, match=words):
        ratios = fitted.tilt.ratio(rows)
    with pytest.warns(RetiltWarning, match=words):
        result = selection.fit(rows, to=selected(2000, 2), **LINEAR)
    for values in (ratios, result.weights):
        assert not values[:4].any() and values[4:].all()
    assert "unproductive" in said(result)
    with pytest.warns(RetiltWarning, match="letters that the fit never saw: 'X'"):
        assert np.isfinite(fitted.tilt.log_ratio({"junction_aa": "CAXF" * 30, "v_call": "V1"}))


def test_divergence():
    same = selection.divergence(generated(5000, 1), generated(5000, 2))
    assert abs(same.value) < 2 * same.se and 0 < same.se < 0.005
    ratios = np.exp(additive(generated(100_000, 5)))
    ratios /= ratios.mean()
    truth = np.mean(ratios * np.log(2 * ratios / (1 + ratios)) + np.log(2 / (1 + ratios))) / 2
    found = selection.divergence(generated(20_000, 1), selected(20_000, 2), **LINEAR)
    assert found.value == pytest.approx(truth, abs=4 * found.se)


def test_cell_types_are_told_apart(fitted):
    other = selection.fit(
        generated(5000, 1), to=selected(5000, 3, lambda rows: -additive(rows)), **LINEAR
    )
    rows = selected(1000, 4)
    chances = selection.classify(rows, {"a": fitted, "b": other.tilt}, shares={"a": 1, "b": 3})
    odds = fitted.tilt.ratio(rows) / other.tilt.ratio(rows) / 3
    assert chances.a.to_numpy() == pytest.approx(odds / (1 + odds)) and (odds > 1 / 3).mean() > 0.6


def test_fasta_and_airr_through_the_command(command):
    reference, data = generated(3000, 1), selected(3000, 2)
    for name, rows in (("a", reference), ("b", data)):
        lines = (f">s{k} x\r\n{w[:5]}\r\n{w[5:]}\r\n" for k, w in enumerate(rows.junction_aa))
        Path(f"{name}.fasta").write_text("".join(lines), newline="")
        rows.assign(v_call=rows.v_call + "*01").to_csv(f"{name}.tsv", sep="\t", index=False)
    fit = ("fit", "--energy", "linear", "--save", "m", "--sequence")
    command(*fit, "junction_aa", "a.tsv", "--to", "b.tsv", "-o", "o.tsv")
    written = pd.read_csv("o.tsv", sep="\t")
    expected = selection.fit(reference, to=data, **LINEAR).weights
    assert written.retilt_weight.to_numpy() == pytest.approx(expected)
    assert written.v_call.str.endswith("*01").all()
    command(*fit, "sequence", "a.fasta", "--to", "b.fasta")
    command("apply", "m", "a.fasta", "-o", "o.fasta")
    header, word = Path("o.fasta").read_text().splitlines()[:2]
    assert word == reference.junction_aa[0]
    assert float(header.split("=")[1]) == pytest.approx(retilt.load("m").ratio([word])[0])


def test_bad_input_is_named():
    rows = generated(100, 1)
    with pytest.raises(RetiltError, match="no column 'cdr3'"):
        selection.fit(rows, to=rows, sequence="cdr3")
    with pytest.raises(RetiltError, match="must hold sequences"):
        selection.fit(rows.assign(junction_aa=1.5), to=rows)
    with pytest.raises(RetiltError, match="no productive sequence"):
        selection.fit(["*", ""], to=["AC", "CA"])


def test_the_t_cell_repertoire(shared):
    reference, data, *held = split(shared / "tcr")
    assert gain(selection.fit(reference, to=data, **LINEAR).tilt.log_ratio, *held) > 0.86
