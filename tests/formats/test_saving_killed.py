"""A save of any format to any place, cut short at each of its system calls.

The saving process is stopped at each call, which leaves the files as a kill there would. Some of
the different states are then reached again with a real kill, after which another save must work.
PULLBACK_SAVES sets the number of seeds.
"""

import contextlib
import itertools
import os
import random
import shutil
import tempfile
from pathlib import Path

import pytest
from model_files import KINDS, contents, describe, identity, make, retrained, save_quietly
from tracing import stops_of

import pullback

PLACES = ["new", "earlier", "source", "link", "hard link", "copied", "renamed", "other", "part"]
CASES = list(itertools.product(KINDS, PLACES))
SEEDS = range(int(os.environ.get("PULLBACK_SAVES", len(CASES))))


class Scene:
    """A source, a destination and their neighbours, in the working directory."""

    def __init__(self, seed, scratch):
        self.rng, self.scratch = random.Random(seed), scratch
        self.kind, self.place = CASES[seed % len(CASES)]
        self.extension = KINDS[self.kind]
        self.source = make(self.kind, "source")
        self.others = [self.source]
        self.path = self.destination()
        self.others = [model for model in self.others if model != self.path]
        self.graph = self.tuned(1)
        self.add_neighbours()
        self.before = contents()
        self.identities = {model: self.identity(model) for model in self.others}
        self.old, self.new = self.identity(self.path), identity(self.graph, scratch)

    def tuned(self, seed, source=None):
        graph = retrained(source or self.source, seed)
        described = self.rng.random() < 0.5
        return describe(graph, [f"a{seed}", "b"], self.scratch) if described else graph

    def destination(self):
        folder = Path(self.rng.choice([".", "out"]))
        folder.mkdir(exist_ok=True)
        path, earlier = folder / f"tuned{self.extension}", folder / f"earlier{self.extension}"
        if self.place == "source":
            return self.source
        if self.place == "part":  # Something of the source's, or a name that leads to its parts.
            if not self.extension:
                return self.source / self.rng.choice(["tuned", "variables", "saved_model.pb"])
            return self.rng.choice([*sorted(Path().glob("source*")), Path("source.copy")])
        if self.place == "hard link" and self.extension:
            path = Path(path.name)
            path.hardlink_to(self.source)
        elif self.place == "hard link":
            shutil.copytree(self.source, path, copy_function=os.link)
        elif self.place == "link":
            save_quietly(self.tuned(2), earlier)
            path.symlink_to(earlier.name)
        elif self.place == "other":  # A model with other files.
            twin = {"saved_v1": "saved_v2", "saved_v2": "saved_v1", "onnx": "external"}
            make(twin.get(self.kind, self.kind), folder / "tuned")
        elif self.place != "new":
            save_quietly(self.tuned(2), path)
        if self.place in ("copied", "renamed"):
            copy = shutil.copy if self.extension else shutil.copytree
            (copy if self.place == "copied" else os.rename)(path, earlier)
            self.others.append(earlier)
        return path

    def add_neighbours(self):
        names = [".env", "notes.txt", "data/train.npz", f"{self.path.name}.data", "tuned.bak"]
        folders = [model for model in (self.source, self.path) if model.is_dir()]
        for folder in [Path(), self.path.parent, *folders]:
            for file in (folder / name for name in self.rng.sample(names, 2)):
                if not file.exists():
                    file.parent.mkdir(exist_ok=True)
                    file.write_text(f"the user's {file}")
                    file.chmod(self.rng.choice([0o600, 0o644]))

    def identity(self, path):
        with contextlib.suppress(pullback.Error):
            return identity(pullback.load(path), self.scratch)

    def is_named(self, file):
        """Whether a file is the destination, or a part of it whose name its format fixes."""
        path = self.path.parent if self.path.name == "saved_model.pb" else self.path
        path = path.parent / path.readlink() if self.place == "link" else path
        if not self.extension:
            parts = ["saved_model.pb", "fingerprint.pb", "variables/variables.*", "assets*/*"]
            return any(file.match(f"{path}/{part}") for part in parts)
        parts = [path.name]
        if self.kind == "external" and self.place in ("earlier", "link"):
            parts += [f"{path.name}.data"]  # This process wrote it, and no other model names it.
        if self.kind == "metagraph":
            parts += [f"{path.stem}.index", f"{path.stem}.data-*"]
        return file.parent == path.parent and any(map(file.match, parts))

    def check(self):
        now = contents()
        assert [
            f for f in self.before if not self.is_named(f) and now.get(f) != self.before[f]
        ] == []
        assert [f for f in now.keys() - self.before.keys() if f.name.startswith(".")] == []
        assert self.identity(self.path) in (self.old, self.new)
        if self.path.name != "saved_model.pb":
            assert {model: self.identity(model) for model in self.others} == self.identities

    def save(self):
        """Returns whether the save was taken on."""
        try:
            save_quietly(self.graph, self.path)
        except pullback.Error:
            return False
        return True


def listing(folder="."):
    """Changes whenever a file below `folder` does."""
    return [
        (entry.path, entry.inode(), entry.stat(follow_symlinks=False).st_size)
        if not entry.is_dir(follow_symlinks=False)
        else (entry.path, listing(entry))
        for entry in os.scandir(folder)
    ]


@pytest.fixture
def scratch():
    """In memory where possible, since waiting for the disk would take most of the time."""
    with tempfile.TemporaryDirectory(dir="/dev/shm" if os.path.isdir("/dev/shm") else None) as path:
        yield Path(path)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("seed", SEEDS, ids=lambda seed: "-".join(CASES[seed % len(CASES)]))
def test_a_killed_save_leaves_the_old_model_or_the_new_and_nothing_else_changes(
    seed, scratch, monkeypatch
):
    def new_scene(name):
        (scratch / name).mkdir()
        monkeypatch.chdir(scratch / name)
        return Scene(seed, scratch)

    scene, state, changes = new_scene("whole"), None, []
    for stop in stops_of(scene.save):
        if state != (state := listing()):
            scene.check()
            changes.append(stop)
    if scene.identity(scene.path) != scene.new:
        # It was refused, which only a destination that another model depends on may be.
        assert scene.place == "part" or scene.kind == "metagraph"
        assert not scene.save()
        assert contents() == scene.before
        return

    for kill in scene.rng.sample(changes, min(3, len(changes))):
        scene = new_scene(f"killed at {kill}")
        with contextlib.closing(stops_of(scene.save)) as stops:
            next(itertools.islice(stops, kill, None), None)
        scene.check()
        assert scene.save()
        scene.check()
        assert scene.identity(scene.path) == scene.new
        assert list(Path().rglob("*.pullback-tmp")) == []
        links = [{f for f in files if f.is_symlink()} for files in (contents(), scene.before)]
        assert links[0] <= links[1]
