import zipfile

import pytest
from paths import DATA


@pytest.fixture(scope="session")
def cases(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dl4j")
    with zipfile.ZipFile(DATA / "dl4j/recordings.zip") as archive:
        archive.extractall(folder)
    return folder
