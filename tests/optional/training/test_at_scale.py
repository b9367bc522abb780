"""The memory that large data takes, and the report in a browser. `-s` shows the figures."""

import html
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch

from examples.transfer import prepare


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    prepare.export(torch.nn.Linear(32, 2), torch.zeros(1, 32), tmp_path / "m.onnx")


def cost_of(*arguments):
    """The command's processor seconds and peak kilobytes."""
    timed = ["time", "-o", "cost", "-f", "%U %S %M", "pullback", *arguments, "--threads", "1"]
    subprocess.run(timed, check=True, capture_output=True)
    user, system, peak = map(float, Path("cost").read_text().split())
    return user + system, peak


def test_a_table_ten_times_as_large_takes_no_more_memory():
    rows = np.random.default_rng(0).normal(size=(1000, 32))
    block = "".join(",".join(f"{x:.6f}" for x in row) + f",{i % 2}\n" for i, row in enumerate(rows))
    train = ["train", "m.onnx", "--data", "t.csv", "--lr", "0.01", "-o", "tuned.onnx", "--epochs"]
    peaks = []
    for blocks in (100, 1000):
        Path("t.csv").write_text(block * blocks)
        peaks.append(cost_of(*train, "1", "--batch-size", "256")[1])
    seconds, _ = cost_of(*train, "0", "--validation", "0")
    print(f"\n{os.path.getsize('t.csv') / seconds / 1e6:.0f} MB/s; peaks of {peaks} KB")
    os.remove("t.csv")
    assert peaks[1] < 1.1 * peaks[0]


def test_a_browser_shows_the_users_text_as_text(tmp_path):
    names = ["<script>document.title='run'</script>", "</td><h1>x</h1>"]
    Path("t.csv").write_text("".join(f"{i % 2}.5," * 32 + names[i % 2] + "\n" for i in range(200)))
    cost_of("train", "m.onnx", "--data", "t.csv", "--report", "r.html", "-o", "tuned.onnx")
    as_root = ["--no-sandbox"] if os.geteuid() == 0 else []
    offline = ["--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={tmp_path}/profile"]
    browser = [
        "chromium",
        "--headless",
        *as_root,
        *offline,
        "--dump-dom",
        (tmp_path / "r.html").as_uri(),
    ]
    page = subprocess.run(browser, check=True, capture_output=True, text=True, timeout=120).stdout
    assert all(f"<th>{html.escape(name, quote=False)}</th>" in page for name in names)
    assert (page.count("<h1>"), page.count("<script"), page.count("<svg")) == (1, 0, 4)
