"""The page of `qref explain --html`, in a real browser."""

import json
import re

import pytest
from support.browser import CHROMIUM, new_tab
from support.helpers import weights

import qref
from qref.formats import find_format
from qref.teach.explain.format_page import format_page
from qref.teach.explain.formats import subject_of

HOSTILE = "</script><img src=x onerror='document.title=1'><!--"


def data_of(page):
    return json.loads(re.search(r'type="application/json">(.*?)</script>', page)[1])


def named(name):
    w = weights("q4_0", (1, 32))
    return format_page(subject_of(qref.QTensor(w.format, w.shape, w.parts, name)))


def test_a_name_cannot_end_the_data():
    assert HOSTILE in data_of(named(HOSTILE))["origin"]
    assert "<img" not in named(HOSTILE)


@pytest.fixture(scope="module")
def tab(tmp_path_factory):
    if CHROMIUM is None:
        pytest.skip("needs chromium or google-chrome on the PATH")
    with new_tab(tmp_path_factory.mktemp("profile")) as tab:
        yield tab


@pytest.fixture(scope="module")
def q4_k():
    return format_page(subject_of(find_format("q4_k")))


@pytest.fixture
def show(tab, tmp_path):
    def show(page, **device):
        (tmp_path / "page.html").write_text(page, "utf-8")
        tab.open(tmp_path / "page.html", **device)

    yield show
    assert not tab.reported("Runtime.exceptionThrown") and not tab.reported("Log.entryAdded")
    requests = tab.reported("Network.requestWillBeSent")
    assert [each["request"]["url"] for each in requests] == [(tmp_path / "page.html").as_uri()]


def lit(tab, kind):
    cells = f"[...document.querySelectorAll('.{kind}.lit')]"
    return sorted(tab.evaluate(f"{cells}.map(cell => Number(cell.dataset.{kind}))"))


def working(tab):
    return tab.evaluate("document.querySelector('#working').innerText")


def of_byte(byte, low=0, high=7):
    return list(range(8 * byte + low, 8 * byte + high + 1))


@pytest.mark.slow
def test_pointing_lights_up_the_other_side(tab, show, q4_k):
    show(q4_k)
    tab.point_at("[data-value='170']")
    # As in ggml's get_scale_min_k4 for group 5, and the high nibble of qs[64 + 10].
    scales = of_byte(4 + 1, 6) + of_byte(4 + 5, 6) + of_byte(4 + 9)
    assert lit(tab, "bit") == [*range(32), *scales, *of_byte(16 + 74, 4)]
    value = qref.dequantize(subject_of(find_format("q4_k")).w)[0, 170]
    assert "qs[74] bits 4-7" in working(tab) and f"= {value!s}" in working(tab)

    tab.point_at(f"[data-bit='{8 * 5 + 7}']")
    assert lit(tab, "value") == list(range(160, 192))
    assert "scales[1] bit 7 feeds 32 values" in working(tab)

    tab.click("[data-value='3']")
    tab.point_at("[data-value='9']")
    assert lit(tab, "value") == [3]
    tab.press("Escape")
    tab.point_at("[data-value='10']")
    assert lit(tab, "value") == [10]


@pytest.mark.slow
def test_the_keyboard_reaches_values_and_bits(tab, show, q4_k):
    show(q4_k)
    tab.press("Tab", "ArrowUp", "ArrowDown", "ArrowRight")
    assert lit(tab, "value") == [17]
    tab.press("Tab", "ArrowRight", "ArrowDown")
    assert "dmin bit 14 feeds 256 values" in working(tab)


@pytest.mark.slow
def test_touch_on_a_dark_phone(tab, show, q4_k):
    show(q4_k, width=390, height=800, scheme="dark", touch=True)
    assert tab.evaluate("document.documentElement.scrollWidth") <= 390
    ground = tab.evaluate("getComputedStyle(document.body).backgroundColor")
    assert max(map(int, re.findall(r"\d+", ground))) < 64
    tab.tap("[data-value='33']")
    assert lit(tab, "value") == [33] and set(of_byte(16 + 1, 4)) < set(lit(tab, "bit"))


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["bf16", "gptq-3bit-g128-act", "exl3-2bit-3inst-signs", "kv.exl2_q4"]
)
def test_unlike_formats_draw_every_value(tab, show, name):
    show(page := format_page(subject_of(find_format(name))))
    values = data_of(page)["values"]
    tab.point_at(f"[data-value='{len(values) - 1}']")
    assert lit(tab, "value") == [len(values) - 1] and values[-1]["text"] in working(tab)
    assert lit(tab, "bit") and len(page) < 400_000


@pytest.mark.slow
def test_a_name_stays_text(tab, show):
    show(named(HOSTILE))
    assert HOSTILE in tab.evaluate("document.body.innerText")
    assert tab.evaluate("document.images.length") == 0
