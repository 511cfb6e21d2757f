"""Files as people save them give the clean file's weights, or a message that names the cause."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from retilt import RetiltError
from retilt.tables import layout
from retilt.tables.files import read_file, write_file
from retilt.tables.places import locate

CLEAN = """région,zip,pay,day
Nörd,01234,1250.5,2024-01-31
NA,98765,80.25,2024-02-01
Nörd,00007,,2024-12-05
"""
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")

FORMS = {
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "decimal commas": SEMICOLONS.encode(),
    "thousands": SEMICOLONS.replace("1250,5", "1.250,5").encode(),
    "quoted thousands": CLEAN.replace("1250.5", '"$1,250.5"').encode(),
    "title": f"Staff survey,,,\n,,,\n{CLEAN}".encode(),
    "bare title": f"Staff survey\n\n{CLEAN}".encode(),
    "sep line": f"sep=;\n{SEMICOLONS}".encode(),
    "empty rows": (CLEAN.replace("\nNA", "\n\n,,,\nNA") + ",,,\n \n").encode(),
    "spaces and case": CLEAN.replace(",", " , ").replace("pay", "PAY").encode(),
    "missing words": CLEAN.replace(",,", ",N/A,").encode(),
    "day first": CLEAN.replace("2024-01-31", "31/01/2024")
    .replace("2024-02-01", "01/02/2024")
    .replace("2024-12-05", "05/12/2024")
    .encode(),
}


def saved(tmp_path, content):
    (tmp_path / "in.csv").write_bytes(content)
    return read_file(locate(tmp_path / "in.csv"))


@pytest.mark.parametrize("form", FORMS)
def test_forms_read_alike_and_are_written_back_alike(form, tmp_path):
    file = saved(tmp_path, FORMS[form])
    write_file(file, {"w": np.array([0.5, 1.25, 2.0])}, locate(tmp_path / "out.csv"))
    again = read_file(locate(tmp_path / "out.csv"))
    for table in (file.table, again.table):
        assert table.column("région").levels == ("NA", "Nörd")
        assert table.column("zip").levels == ("00007", "01234", "98765")
        assert table.column("pay").values == pytest.approx([1250.5, 80.25, np.nan], nan_ok=True)
        assert table.column("day").values[1] == pd.Timestamp("2024-02-01").timestamp()
    assert again.cells.drop_columns("w").equals(file.cells)
    assert again.table.column("w").values.tolist() == [0.5, 1.25, 2]
    assert (again.layout.encoding, again.layout.delimiter, again.layout.newline) == (
        file.layout.encoding,
        file.layout.delimiter,
        file.layout.newline,
    )


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
def test_a_head_gives_the_layout_of_the_whole(encoding, tmp_path, monkeypatch):
    monkeypatch.setattr(layout, "HEAD_BYTES", 1001)
    text = "\ufeff" * (encoding == "utf-16-be") + "Staff\n" + SEMICOLONS
    file = saved(tmp_path, (text + "Süd;1;2,5;2024-01-01\n" * 200).encode(encoding))
    assert layout.find_layout(layout.read_head(file.place), "it") == file.layout
    assert len(file.cells) == 203


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        ("a,b\n1,2\n3\n4,5\n", "row 2 below the header has 1 cells"),
        ("a,b\n1,2,\n3,4,\n5,6,\n", "has 3 cells, but the header has 2"),
        ('a,b\n1,"x\n3,y\n4,z\n', "quote"),
        ("1.5,2\n3,4\n", "numbers where its header should be"),
        ("a,a\n1,2\n", "several columns are named 'a'"),
        ("a;b\n1,234;x\n2,500;y\n", "'1,234' in row 1 may be 1234 or 1.234"),
        ("a,b\n01/02/2024,x\n03/04/2024,y\n", "day may come first"),
        ("a,b\n" + "".join(f"{k}.5,x\n" for k in range(40)) + "12 kg,x\n", "row 41 has '12 kg'"),
        ("a,b\n1,x\ninf,y\n", "infinite value, first in row 2"),
    ],
)
def test_what_cannot_be_read_names_its_cause(content, cause, tmp_path):
    with pytest.raises(RetiltError, match=cause):
        saved(tmp_path, content.encode()).table.column("a")


def test_targets_as_typed(command):
    Path("poll.csv").write_text("Sex,age\nF,20\nM,30\nF,50\nM,70\nF,44\n")
    Path("targets.csv").write_text(
        "Census\n\nVariable;Level;Target\nsex;f ;52,5 %\nSEX;m;47,5 %\nAge;;41,5\n", "utf-16"
    )
    command("match", "poll.csv", "--targets", "targets.csv", "-o", "out.csv", "--total", 1)
    out = pd.read_csv("out.csv")
    assert out.retilt_weight @ np.c_[out.Sex == "F", out.age] == pytest.approx([0.525, 41.5])
