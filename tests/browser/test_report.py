"""The report on a screen and on paper."""

import subprocess

import pytest

from tests.browser.conftest import check_accessibility, check_layout
from tests.pages import HOSTILE
from tests.report import campaigns

pytestmark = pytest.mark.browser


def test_it_is_accessible_fits_a_phone_and_prints_in_few_pages(page, ctl, tmp_path):
    world, file = campaigns.tuned(tmp_path / "state"), tmp_path / "report.html"
    ctl("report", "--out", file)
    fetched = []
    page.on("request", lambda request: fetched.append(request.url))
    page.goto(file.as_uri())
    assert (page.title(), fetched) == ("autoosd: campaign 2", [file.as_uri()])
    assert HOSTILE in page.inner_text("main")
    check_layout(page, "report")
    for scheme in ("dark", "light"):
        page.emulate_media(color_scheme=scheme)
        check_accessibility(page)

    campaigns.lengthen(world, to=96)
    ctl("report", "--out", file)
    page.reload()
    page.pdf(path=tmp_path / "report.pdf", format="A4")
    argv = ["pdftotext", "-layout", tmp_path / "report.pdf", "-"]
    sheets = subprocess.run(argv, capture_output=True, text=True, check=True).stdout.split("\f")
    assert len(sheets[:-1]) <= 7
    assert "To undo it" in sheets[0]
    with_trials = [sheet for sheet in sheets if "vm.swappiness" in sheet]
    assert len(with_trials) > 1
    assert all("What was tried" in sheet for sheet in with_trials)
