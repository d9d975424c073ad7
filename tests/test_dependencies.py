import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

PROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
REQUIRED = [*PROJECT["dependencies"], *PROJECT["optional-dependencies"]["cluster"]]


@pytest.mark.parametrize(
    ("name", "version"),
    [
        pytest.param("distributed", "2024.12.0", id="listens on every interface"),
        pytest.param("pydicom", "3.0.0", id="downloads on import"),
    ],
)
def test_an_unsafe_version_is_not_allowed(name, version):
    (requirement,) = (each for each in map(Requirement, REQUIRED) if each.name == name)
    assert version not in requirement.specifier
