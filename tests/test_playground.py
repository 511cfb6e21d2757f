"""The playground's numbers, its server, and its page in Chromium."""

from http.client import HTTPConnection
from threading import Thread

import numpy as np
import pytest

from retilt.playground import lessons, make_server


@pytest.fixture(scope="module")
def port():
    with make_server() as server:
        assert server.server_address[0] == "127.0.0.1"
        Thread(target=server.serve_forever, daemon=True).start()
        yield server.server_port
        server.shutdown()


def test_the_tilted_normal_is_a_normal():
    found = lessons.tilted(1.1, 0.64)
    assert found["tilted"] == pytest.approx(lessons.normal(found["x"], 1.1, 0.8), abs=1e-8)
    assert np.interp(found["crossings"], found["x"], found["classifier"]) == pytest.approx(
        [0.5, 0.5], abs=1e-3
    )


@pytest.mark.parametrize(
    ("path", "host", "status"),
    [
        ("/tilt?mean=0&variance=1", "localhost", 200),
        ("/nce?mean=0&spread=1&steps=1e9", "localhost", 400),
        ("/lessons.py", "localhost", 404),
        ("/", "elsewhere.example", 403),
    ],
)
def test_the_server_answers_only_what_it_should(port, path, host, status):
    connection = HTTPConnection("127.0.0.1", port)
    connection.request("GET", path, headers={"Host": host})
    assert connection.getresponse().status == status
    connection.close()


def test_playing_lowers_the_loss_and_far_noise_collapses_the_ess(port, browser):
    page, trouble = browser.new_page(), []
    page.on("console", lambda message: trouble.append(message.text))
    page.on("pageerror", trouble.append)

    def wait(name, holds):
        for _ in range(400):
            if (text := page.inner_text(f"#{name}")) and holds(float(text)):
                return float(text)
            page.wait_for_timeout(50)
        pytest.fail(f"#{name} stayed at {text}")

    page.goto(f"http://127.0.0.1:{port}/")
    assert wait("loss", bool) == pytest.approx(np.log(2), abs=1e-4)
    page.click("#play")
    wait("steps", lambda steps: steps > 40)
    assert wait("loss", bool) < 0.66 and wait("ess", bool) > 200
    page.fill("#noise-mean", "4")
    page.fill("#noise-spread", "1")
    wait("ess", lambda ess: ess < 60)
    page.click("#reset")
    wait("steps", lambda steps: steps == 0)
    assert trouble == []
