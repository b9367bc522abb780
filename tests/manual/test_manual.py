"""The manual's samples run, its generated pages are current, and its links lead somewhere."""

import inspect
import re
from decimal import Decimal

import pytest
from manual_samples import CURRENT, PAGES, PROMISED, run_samples
from paths import ROOT

import pullback
from tools import manual

SAMPLES = [pytest.param(page, samples, id=page) for page, samples in CURRENT.items()] + [
    pytest.param(page, samples, id=f"{page} of 0.1.0")
    for page, samples in PROMISED.items()
    if samples != CURRENT.get(page)
]
NUMBER = r"(\d+(?:\.\d+)?(?:e[-+]\d+)?)"


@pytest.mark.parametrize(("page", "samples"), SAMPLES)
def test_samples(page, samples, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if missing := run_samples(page, samples):
        pytest.skip(f"the samples of {page} that need {', '.join(sorted(missing))} did not run")


@pytest.mark.parametrize("page", manual.REFERENCE)
def test_reference_is_current(page):
    written = (ROOT / page).read_text(encoding="utf-8")
    assert written == manual.REFERENCE[page](), "run ./dev docs"


def test_reference_describes_every_public_name():
    page = (ROOT / "docs/reference/python.md").read_text(encoding="utf-8")
    modules = {"": pullback} | {
        f"{name}.": value
        for name, value in vars(pullback._core).items()
        if inspect.ismodule(value) and not name.startswith("_")
    }
    described = set(
        re.findall(r"^(?:### |- )`([\w.]+)[^`]*`(?=: \S|\n\n[^#-])", page, re.MULTILINE)
    )
    public = {
        prefix + name
        for prefix, module in modules.items()
        for name, value in vars(module).items()
        if callable(value) and not name.startswith("_")
    }
    assert len(public) > 300
    assert public - described == set()


def test_tutorial_shows_its_real_output():
    """Times differ between runs, and the last digits between processors."""

    def words_and_numbers(text):
        parts = re.split(NUMBER, re.sub(r"[\d.]+ (s|ms|us)\b", "TIME", text))
        return [part.split() for part in parts[::2]], [*map(Decimal, parts[1::2])]

    words, numbers = words_and_numbers(manual.TUTORIAL.read_text(encoding="utf-8"))
    real_words, real_numbers = words_and_numbers(manual.tutorial())
    assert words == real_words, "run ./dev docs, and check that the text still fits the output"
    for shown, real in zip(numbers, real_numbers, strict=True):
        last_place = min(shown.as_tuple().exponent, real.as_tuple().exponent)
        rounding = Decimal(10) ** last_place if last_place < 0 else 0
        assert abs(shown - real) <= rounding + real / 1000, "run ./dev docs"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(
        r"\w`?\]\(([^)#:]*)#?([^):]*)\)", page.read_text(encoding="utf-8")
    ):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
