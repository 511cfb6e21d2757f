"""Every format gives the weights that CSV gives, and keeps its cells on the way out."""

import datetime
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from retilt.tables.files import read_file
from retilt.tables.places import locate

POLL = """id,zip,region,age,note
1,01234,NA,20.5,=1+1
2,98765,EU,30,+44 20
3,00007,NA,50,#N/A
4,01234,EU,70,http://example.org
5,98765,NA,44,
"""
TARGETS = "variable,level,target\nregion,NA,0.5\nregion,EU,0.5\nage,,45\n"
NEEDS = {
    "xlsx": ["fastexcel", "openpyxl"],
    "root": ["uproot"],
    **{ending: ["pyreadstat"] for ending in ("sav", "zsav", "dta")},
}
TEXT = ["tsv", "csv.gz", "csv.bz2", "tsv.xz", "csv.zst", "csv.zip"]


@pytest.fixture
def weigh(command):
    Path("poll.csv").write_text(POLL)
    Path("targets.csv").write_text(TARGETS)

    def call(sample, output, *more, targets="targets.csv", code=0):
        return command("match", sample, "--targets", targets, "-o", output, *more, code=code)

    return call


def table(name):
    return read_file(locate(Path(name))).table


@pytest.mark.parametrize("ending", [*TEXT, "parquet", "feather", *NEEDS])
def test_through_each_format_and_back(ending, weigh, command):
    for module in NEEDS.get(ending, []):
        pytest.importorskip(module)
    weigh("poll.csv", f"a.{ending}", "--save", "model")
    assert "--column retilt_weight2" in weigh(f"a.{ending}", f"b.{ending}", code=2)
    weigh(f"a.{ending}", f"b.{ending}", "--column", "again")
    command("apply", "model", f"b.{ending}", "-o", f"c.{ending}", "--column", "applied")
    found = table(f"c.{ending}")
    weights = found.number("retilt_weight").values
    assert weights @ found.number("age").values == pytest.approx(45 * 5)
    assert found.number("again").values == pytest.approx(weights)
    assert found.number("applied").values == pytest.approx(weights)
    for name in ("zip", "region", "note"):
        assert found.category(name).levels == table("poll.csv").category(name).levels
    if ending not in TEXT:
        assert found.series("age").dtype == float
    elif ending != "csv.zst":
        sep = "\t" if "tsv" in ending else ","
        assert pd.read_csv(f"c.{ending}", sep=sep).again.to_numpy() == pytest.approx(weights)

    Path(f"cut.{ending}").write_bytes(Path(f"a.{ending}").read_bytes()[:40])
    assert f"cut.{ending}" in weigh(f"cut.{ending}", "out.csv", code=2)
    assert "No such file" in weigh(f"absent.{ending}", "out.csv", code=2)


def test_a_name_without_an_ending_keeps_the_format(weigh):
    pd.read_csv("poll.csv", keep_default_na=False).to_parquet("poll.parquet")
    weigh("poll.parquet", "out")
    assert len(pd.read_parquet("out")) == 5


def test_typed_text_is_no_formula_in_csv(weigh):
    notes = ["=1+1", "-2+cmd|' /C x'!A0", "@SUM(1)", "-3", "CD4+"]
    pd.read_csv("poll.csv", keep_default_na=False).assign(note=notes).to_parquet("poll.parquet")
    weigh("poll.parquet", "out.csv")
    assert pd.read_csv("out.csv").note.tolist() == [*(f"'{n}" for n in notes[:3]), *notes[3:]]


def test_a_missing_extra_gives_the_install_command(weigh, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyreadstat", None)
    assert 'pip install "retilt[spss]"' in weigh("poll.csv", "out.sav", code=2)
    Path("poll.dta").touch()
    assert 'pip install "retilt[stata]"' in weigh("poll.dta", "out.csv", code=2)


def test_a_workbook_is_kept_whole(weigh):
    pytest.importorskip("fastexcel")
    openpyxl = pytest.importorskip("openpyxl")
    book = openpyxl.Workbook()
    book.active.title = "Empty"
    sheet, targets = book.create_sheet("Wave 2"), book.create_sheet("Targets")
    sheet["B2"] = "Staff survey"
    rows = [
        ["Region", "age", "day", "dose", "note"],
        ["NA", 20, datetime.datetime(2024, 1, 31), 1.5e-12, "=1+1"],
        [],
        ["EU", "30", datetime.datetime(2024, 2, 1), "-", 7],
        ["EU", 70, None, 2.5e-12, "007"],
    ]
    for row, values in enumerate(rows, 4):
        for column, value in enumerate(values, 2):
            sheet.cell(row, column, value)
    sheet["F5"].data_type, sheet["C5"].number_format = "s", "000"
    for line in (["variable", "level", "target"], ["region", "NA", 0.25], ["region", "EU", "75%"]):
        targets.append(line)
    book.save("book.xlsx")
    assert table("book.xlsx").number("dose").values[[0, 2]].tolist() == [1.5e-12, 2.5e-12]
    assert table("book.xlsx").number("day").dated

    weigh("book.xlsx", "out.xlsx", targets="book.xlsx:targets")
    out = openpyxl.load_workbook("out.xlsx")
    assert out.sheetnames == book.sheetnames
    weights = [cell.value for cell in out["Wave 2"]["G"][3:]]
    assert weights == ["retilt_weight", *map(pytest.approx, [0.75, None, 1.125, 1.125])]
    for old in (cell for row in sheet for cell in row if cell.value is not None):
        new = out["Wave 2"][old.coordinate]
        assert (new.value, new.data_type) == (old.value, old.data_type)
    assert out["Wave 2"]["C5"].number_format == "000"
    assert "'Wave 2'" in weigh("book.xlsx:Wave 3", "out.xlsx", code=2)
    assert "never overwritten" in weigh("book.xlsx:Wave 2", "book.xlsx:Other", code=2)
    assert ".xlsx" in weigh("poll.csv", "out.xls", code=2)


def test_text_stays_text_in_a_new_workbook(weigh):
    openpyxl = pytest.importorskip("openpyxl")
    weigh("poll.csv", "out.xlsx", "--column", "=w")
    sheet = openpyxl.load_workbook("out.xlsx").active
    assert {cell.data_type for cell in [*sheet[1], *sheet["B"], *sheet["E"][:5]]} == {"s"}
    assert [sheet["B2"].value, sheet["D2"].value, sheet["E2"].value] == ["01234", 20.5, "=1+1"]


@pytest.mark.parametrize("ending", ["sav", "dta"])
def test_labels_or_codes(ending, weigh, command):
    pyreadstat = pytest.importorskip("pyreadstat")
    refused = 99 if ending == "sav" else "a"
    frame = pd.DataFrame(
        {
            "region": [1, 2, 1, 2, 1],
            "age": [20.5, 30, 50, 70, 44],
            "trust": [1, 2, 3, refused, 3],
            "day": [datetime.date(2024, 1, day) for day in range(1, 6)],
        }
    )
    labels = {"region": {1: "NA", 2: "EU"}, "trust": {1: "low", 3: "high", refused: "refused"}}
    getattr(pyreadstat, f"write_{ending}")(
        frame,
        source := f"poll.{ending}",
        column_labels={"age": "Age in years"},
        variable_value_labels=labels,
        **{"missing_ranges" if ending == "sav" else "missing_user_values": {"trust": [refused]}},
    )
    Path("codes.csv").write_text(TARGETS.replace("NA", "1").replace("EU", "2"))
    weigh("poll.csv", "plain.csv")
    weigh(source, "by_code.csv", targets="codes.csv")
    weigh(source, "by_label.csv", "--save", "model")
    command("apply", "model", source, "-o", f"out.{ending}")
    for name in ("by_code.csv", "by_label.csv", f"out.{ending}"):
        expected = table("plain.csv").number("retilt_weight").values
        assert table(name).number("retilt_weight").values == pytest.approx(expected)
        assert table(name).number("trust").values == pytest.approx(
            [1, 2, 3, np.nan, 3], nan_ok=True
        )
    assert table("by_label.csv").category("region").levels == ("EU", "NA")

    read = getattr(pyreadstat, f"read_{ending}")
    (before, said), (after, says) = (read(n, user_missing=True) for n in (source, f"out.{ending}"))
    pd.testing.assert_frame_equal(after.drop(columns="retilt_weight"), before)
    assert says.variable_value_labels == said.variable_value_labels
    assert says.missing_ranges == said.missing_ranges
    assert says.column_names_to_labels["age"] == "Age in years"


def test_root_trees(command, rng):
    uproot, awkward = pytest.importorskip("uproot"), pytest.importorskip("awkward")
    jets = awkward.zip({"pt": [[1.0], [], [2.0, 3.0]] * 20})
    with uproot.recreate("events.root") as file:
        file.mktree("mc/Events", {"x": rng.normal(size=60).astype("f4"), "Jet": jets})
        file.mkrntuple("data", {"x": rng.normal(size=60), "Jet_pt": jets.pt})
    both = ("match", "events.root:mc/Events", "--to", "events.root:data", "--on", "x")
    command(*both, "-o", "out.root")
    command(both[0], both[3], "--to", both[1], *both[4:], "-o", "back.root")
    with uproot.open("out.root") as out, uproot.open("events.root") as source:
        tree, original = out["mc/Events"], source["mc/Events"]
        assert tree.typenames() == original.typenames() | {"retilt_weight": "double"}
        assert tree.arrays(original.keys()).tolist() == original.arrays().tolist()
        mean = np.average(tree["x"].array(), weights=tree["retilt_weight"].array())
        assert mean == pytest.approx(np.mean(source["data"].arrays().x.to_numpy()))
    back = read_file(locate(Path("back.root")))
    assert back.kind == "ROOT::RNTuple" and pa.types.is_nested(back.cells["Jet_pt"].type)
    assert "events.root:mc/Events" in command("fit", "events.root", "--to", "out.root", code=2)
