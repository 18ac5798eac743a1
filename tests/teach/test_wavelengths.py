"""The spec's pictures of RoPE's schedules are fresh, and show the numbers that they claim to."""

import re
from pathlib import Path

import numpy as np

from qref.config.rope import SCHEDULES
from qref.teach.wavelengths import pictures

SPEC = Path(__file__).parents[2] / "spec"


def test_every_schedule_has_a_fresh_picture_on_the_page():
    stored = {path.name: path.read_text("utf-8") for path in SPEC.glob("wavelengths/*")}
    assert stored == pictures(), "run `make spec`"
    shown = re.findall(r"\(wavelengths/(\w+)\.svg\)", (SPEC / "rope.md").read_text("utf-8"))
    assert {"default", *shown} == set(SCHEDULES)


def test_wavelengths_can_be_read_off_the_axis():
    svg = pictures()["yarn.svg"]
    one, thousand = (float(re.search(rf'y="([\d.]+)"[^>]*>10{p}<', svg)[1]) for p in "⁰³")
    plain, scaled = (
        1000 ** ((np.float64(re.findall(r",([\d.]+)", points)) - one) / (thousand - one))
        for points in re.findall(r'points="(.*?)"', svg)
    )
    np.testing.assert_allclose(plain, 2 * np.pi * 10000 ** (np.arange(64) / 64), 0.03)
    np.testing.assert_allclose(scaled[[0, 20, 46, 63]] / plain[[0, 20, 46, 63]], [1, 1, 8, 8], 0.03)
