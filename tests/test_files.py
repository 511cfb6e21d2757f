"""Files as people save them give the clean file's weights, or a message that names the cause."""

from pathlib import Path
from unicodedata import normalize

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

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
    "decomposed accents": normalize("NFD", CLEAN).encode(),
    "two-row header": f"Place,,Work,When\n{CLEAN}".encode(),
    "export details": f"Source,Payroll,2024,\nMade by,Export,v2,\n{CLEAN}".encode(),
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
        ("a,b\nkg,cm\n1,2\n3,4\n1,2\n3,4\n", "row 1 below the header holds units"),
        ("b,a\nx,1.5\ny,2\nTotal,3.5\n", "the last row .'Total'. holds the totals"),
        ("a,b\n1,x\ninf,y\n", "infinite value, first in row 2"),
    ],
)
def test_what_cannot_be_read_names_its_cause(content, cause, tmp_path):
    with pytest.raises(RetiltError, match=cause):
        saved(tmp_path, content.encode()).table.column("a")


def test_rows_that_only_look_odd_are_kept(tmp_path):
    assert len(saved(tmp_path, b"a,b\nNA,NA\n1,2\n3,4\n1,2\n3,4\n").table) == 5
    assert len(saved(tmp_path, b"plan,a\nBasic,1\nPlus,2\nTotal,7\n").table) == 3
    assert saved(tmp_path, b",a,b\nx,p,q\ny,1,r\n").table.names[1:] == ["a", "b"]


def test_negative_numbers_as_accountants_write_them(tmp_path):
    file = saved(tmp_path, 'a,b\n"($1,250.50)",x\n12.5-,y\n\u22123,x\n4,y\n'.encode())
    assert file.table.column("a").values.tolist() == [-1250.5, -12.5, -3, 4]


@given(st.text(st.characters(min_codepoint=33, codec="utf-8"), min_size=1))
def test_utf_8_is_never_taken_for_another_encoding(cell):
    assert layout.find_encoding(f"a,b\n1,{cell}\n".encode(), "it") == "utf_8"


def test_targets_as_typed(command):
    Path("poll.csv").write_text("Sex,age\nF,20\nM,30\nF,50\nM,70\nF,44\n")
    Path("targets.csv").write_text(
        "Census\n\nVariable;Level;Target\nsex;f ;52,5 %\nSEX;m;47,5 %\nAge;;41,5\n", "utf-16"
    )
    command("match", "poll.csv", "--targets", "targets.csv", "-o", "out.csv", "--total", 1)
    out = pd.read_csv("out.csv")
    assert out.retilt_weight @ np.c_[out.Sex == "F", out.age] == pytest.approx([0.525, 41.5])
