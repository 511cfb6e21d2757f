import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

from retilt.cli import run

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")

SHARED = Path(__file__).parents[2] / "shared" / "data"


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("the public data sets are not beside the checkout")
    return SHARED


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    path = (
        shutil.which("chromium")
        or shutil.which("chromium-browser")
        or shutil.which("google-chrome")
    )
    if path is None:
        pytest.skip("Chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Runs the command in an empty folder, checks its exit code, and returns what it printed."""
    monkeypatch.chdir(tmp_path)

    def call(*arguments, code=0):
        status = run([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        assert status == code, printed.err
        if "--json" in arguments and printed.out:
            return json.loads(printed.out)
        return " ".join((printed.out + printed.err).split())

    return call
