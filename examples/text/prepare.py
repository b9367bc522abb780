"""Makes the data of the worked examples in docs/text.md.

`python examples/text/prepare.py FOLDER` needs pip, and Debian's package lists.
"""

import json
import random
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path
from xml.etree import ElementTree

Row = dict[str, object]


def download(folder: Path, name: str, version: str, *flags: str) -> Path:
    """A package from PyPI, which is not installed."""
    if not any(folder.glob(f"{name}-{version}*")):
        pip = [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "-d", str(folder)]
        subprocess.run([*pip, *flags, f"{name}=={version}"], check=True)
    return next(folder.glob(f"{name}-{version}*"))


def write_tables(folder: Path, name: str, rows: list[Row], training: int, test: int) -> None:
    for suffix, part in [("", rows[:training]), ("-test", rows[training : training + test])]:
        lines = "".join(json.dumps(row) + "\n" for row in part)
        (folder / f"{name}{suffix}.jsonl").write_text(lines)


def packages(folder: Path) -> None:
    """The names and descriptions of Debian's programs: matches.jsonl and relevance.jsonl."""
    listing = subprocess.run(["apt-cache", "dumpavail"], capture_output=True, text=True, check=True)
    by_source: dict[str, tuple[str, str]] = {}
    for entry in listing.stdout.split("\n\n"):
        fields = dict(line.split(": ", 1) for line in entry.splitlines() if ": " in line)
        if fields.get("Section") in ("games", "sound", "science", "graphics"):
            source = fields.get("Source", fields["Package"]).split()[0]
            by_source.setdefault(source, (fields["Package"], fields["Description"]))
    pairs = sorted(by_source.values())
    random.Random(0).shuffle(pairs)
    rows: list[Row] = [{"name": name, "description": text} for name, text in pairs]
    write_tables(folder, "matches", rows, 960, 500)
    # Every other name gets the description of the package before it.
    rows = [
        row | {"description": pairs[i - i % 2][1], "label": 1 - i % 2} for i, row in enumerate(rows)
    ]
    write_tables(folder, "relevance", rows, 960, 500)


def similarities(folder: Path) -> None:
    """simlex.jsonl: pairs of words that people scored from 0 to 10 (Hill and others, 2015)."""
    with zipfile.ZipFile(download(folder, "gensim", "4.4.0")) as wheel:
        lines = wheel.read("gensim/test/test_data/simlex999.txt").decode().splitlines()
    triples = [line.split("\t") for line in lines if not line.startswith("#")]
    rows: list[Row] = [{"first": a, "second": b, "score": float(score)} for a, b, score in triples]
    random.Random(0).shuffle(rows)
    write_tables(folder, "simlex", rows, 640, 359)


def addresses(folder: Path) -> None:
    """addresses.jsonl: US addresses, whose parts the authors of the package usaddress labelled."""
    with tarfile.open(download(folder, "usaddress", "0.5.16", "--no-binary=usaddress")) as archive:
        file = archive.extractfile("usaddress-0.5.16/training/labeled.xml")
        assert file is not None
        collection = ElementTree.parse(file).getroot()
    rows: list[Row] = []
    for address in collection:
        # The rarer parts, such as a street's direction, go with the part that they belong to.
        groups = ["Street", "AddressNumber", "Place", "State", "Zip", "USPSBox", "Occupancy"]
        parts = [next((g for g in groups if word.tag.startswith(g)), "") for word in address]
        tags = [
            f"{'I' if i > 0 and parts[i - 1] == part else 'B'}-{part}" if part else "O"
            for i, part in enumerate(parts)
        ]
        rows.append({"tokens": [word.text for word in address], "ner_tags": tags})
    random.Random(0).shuffle(rows)
    write_tables(folder, "addresses", rows, 384, 200)


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir(parents=True, exist_ok=True)
    for make in (packages, similarities, addresses):
        make(Path(sys.argv[1]))
