"""Makes the model and the data of the worked example in docs/tflite.md.

`python examples/hands/prepare.py FOLDER` needs NumPy and Pillow, and downloads MediaPipe's wheel.
The pictures are drawn from a skeleton, so their keypoints are exact.
"""

import csv
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter

SIZE = 256
MODEL = "hand_landmark_lite.tflite"
# For each finger: its root, its angle from the upright, and the lengths of its three bones.
FINGERS = {
    "thumb": ((-0.26, -0.16), -0.85, (0.34, 0.28, 0.24)),
    "index": ((-0.27, -0.92), -0.17, (0.38, 0.24, 0.20)),
    "middle": ((-0.04, -0.98), -0.02, (0.42, 0.27, 0.21)),
    "ring": ((0.17, -0.92), 0.13, (0.39, 0.25, 0.20)),
    "little": ((0.36, -0.80), 0.33, (0.30, 0.19, 0.18)),
}
POINTS = ["wrist", *(f"{finger}{joint}" for finger in FINGERS for joint in range(4))]
Points = NDArray[np.float64]


def fetch_model(folder: Path) -> None:
    download = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--dest", folder]
    subprocess.run([*map(str, download), "mediapipe==0.10.14"], check=True)
    wheel = next(folder.glob("mediapipe-*.whl"))
    with zipfile.ZipFile(wheel) as archive:
        (folder / MODEL).write_bytes(archive.read(f"mediapipe/modules/hand_landmark/{MODEL}"))
    wheel.unlink()


def pose(rng: np.random.Generator) -> Points:
    """MediaPipe's 21 points in pixels, of a hand that is about upright, as its crops are."""
    points = [np.zeros(2)]
    for root, angle, bones in FINGERS.values():
        points.append(np.array(root))
        direction, curl = angle + rng.normal(0, 0.1), rng.beta(1, 3) * 0.9
        for joint, length in enumerate(bones, 1):
            step = np.array([np.sin(direction), -np.cos(direction)])
            points.append(points[-1] + length * np.cos(joint * curl) * step)
    turn = rng.normal(0, 0.2)
    rotation = np.array([[np.cos(turn), np.sin(turn)], [-np.sin(turn), np.cos(turn)]])
    centred = (np.array(points) + np.array([0, 0.85])) * [rng.choice([-1, 1]), 1] @ rotation
    pixels: Points = centred * SIZE * rng.uniform(0.28, 0.38) + rng.normal(SIZE / 2, 6, 2)
    return pixels


def draw(points: Points, rng: np.random.Generator) -> Image.Image:
    """A robot's hand, of coloured rods and joints, before a cluttered bench."""

    def colour() -> tuple[int, ...]:
        return tuple(rng.integers(0, 256, 3).tolist())

    picture = Image.new("RGB", (SIZE, SIZE), colour())
    pen = ImageDraw.Draw(picture)
    for _ in range(12):
        pen.line(rng.uniform(0, SIZE, 4).tolist(), colour(), int(rng.integers(4, 40)))
    picture = picture.filter(ImageFilter.GaussianBlur(2))
    pen = ImageDraw.Draw(picture)
    metal, joint, width = colour(), colour(), int(rng.integers(8, 13))
    pen.polygon(points[[0, 1, 5, 9, 13, 17]].ravel().tolist(), metal, "black", 2)
    for root in range(1, 21, 4):
        rod = points[root : root + 4].ravel().tolist()
        pen.line(rod, "black", width + 4)
        pen.line(rod, metal, width)
    for centre in points:
        pen.circle(centre.tolist(), 0.6 * width, joint, "black", 2)
    return picture


def write_table(folder: Path, name: str, count: int, seed: int) -> None:
    rng = np.random.default_rng(seed)
    (folder / name).mkdir(exist_ok=True)
    with (folder / f"{name}.csv").open("w", newline="", encoding="utf-8") as file:
        table = csv.writer(file)
        table.writerow(["image", *(f"{point}_{axis}" for point in POINTS for axis in "xy")])
        for i in range(count):
            points = pose(rng)
            draw(points, rng).save(folder / name / f"{i}.jpg", quality=90)
            table.writerow([f"{name}/{i}.jpg", *points.round(1).ravel()])


def write_tables(folder: Path) -> None:
    write_table(folder, "hands", 400, seed=0)
    write_table(folder, "hands-test", 100, seed=1)


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir(parents=True, exist_ok=True)
    fetch_model(Path(sys.argv[1]))
    write_tables(Path(sys.argv[1]))
