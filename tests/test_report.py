import numpy as np
import pandas as pd
import pytest
from samples import TARGETS, pair, poll

import retilt

HOSTILE = "</script><b>"


def hostile():
    def dress(frame):
        day = pd.to_datetime(frame["count"] * 7 + np.arange(len(frame)) % 7, unit="D")
        frame = frame.assign(
            kind=frame.kind.replace({"a": HOSTILE}), day=day, gone=np.nan, flat=1.0
        )
        return frame.rename(columns={"x": HOSTILE, "size": "a.b[0]'"})

    reference, data = map(dress, pair())
    return retilt.fit(reference, to=data)


def wide():
    reference, data = np.random.default_rng(0).normal(size=(2, 2000, 30))
    return retilt.fit(reference, to=data + 0.1)


RESULTS = {
    "hostile": hostile,
    "wide": wide,
    "targets": lambda: retilt.match(poll(), to=TARGETS),
    "unusable": lambda: retilt.fit(np.linspace(0, 1, 500), to=np.linspace(2, 3, 500)),
    "check": lambda: retilt.check(pair()[0], to=pair()[1], weighted=np.ones(3000)),
    "apply": lambda: retilt.match(poll(), to=TARGETS).tilt.apply(poll(500, 1)),
}


@pytest.mark.parametrize("name", RESULTS)
def test_the_page_draws_offline(browser, name, tmp_path):
    result = RESULTS[name]()
    result.report(tmp_path / "report.html")
    page, complaints = browser.new_context(offline=True).new_page(), []
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", lambda error: complaints.append(str(error)))
    page.on(
        "request", lambda request: request.url.startswith("http") and complaints.append(request.url)
    )
    page.goto((tmp_path / "report.html").as_uri())
    drawn = """[...document.querySelectorAll('.chart')].every(
        chart => chart.closest('details:not([open])') || chart.querySelector('svg .role-mark'))"""
    page.wait_for_function(drawn)
    for fold in page.locator("details > summary").all():
        fold.click()
    page.wait_for_function(drawn)
    assert not complaints and page.locator(".chart svg").count() >= 3
    assert page.inner_text("h1") == f"Verdict: {result.diagnostics.verdict}"
    if name == "hostile":
        assert (
            HOSTILE in page.locator("figcaption").all_inner_texts()
            and page.locator("b").count() == 0
        )
        assert "<b>" not in result._repr_html_()


def test_the_size_does_not_grow_with_the_rows(tmp_path):
    for rows in (3000, 30_000):
        reference, data = pair(rows)
        retilt.fit(reference, to=data).report(tmp_path / f"{rows}.html")
    assert (tmp_path / "30000.html").stat().st_size < 1.03 * (tmp_path / "3000.html").stat().st_size


def test_means_of_dates_show_as_dates(tmp_path):
    days = pd.to_datetime(["2024-03-01 12:00", "2024-03-11 12:00"])
    reference, data = (pd.DataFrame({"day": days.repeat(n)}) for n in ([50, 50], [20, 80]))
    result = retilt.match(reference, to=data, on=["day"])
    assert "2024-03-09 2024-03-06 2024-03-09" in str(result)
    result.report(tmp_path / "report.html")
    assert "<td>2024-03-06</td>" in (tmp_path / "report.html").read_text("utf-8")
