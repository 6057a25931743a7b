"""`init`, and the JSON Schema of specs."""

import json

import pytest
import yaml
from jsonschema import Draft7Validator

from orchestrator.commands.common import bundled_specs
from orchestrator.spec.json_schema import spec_schema
from orchestrator.spec.reading import read_spec
from tests.support import MODEL, TINY, table, write_spec
from workers.errors import InputError


@pytest.fixture(scope="module")
def validator():
    return Draft7Validator(spec_schema())


def test_what_init_writes_runs_and_fits_its_schema(tmp_path, command):
    assert command("init", "new")[0] == 0
    text, schema = (tmp_path / "new/study.yaml").read_text(), (tmp_path / "new/spec.schema.json").read_text()
    Draft7Validator(json.loads(schema)).validate(yaml.safe_load(text))
    assert not Draft7Validator(json.loads(schema)).is_valid(yaml.safe_load(text.replace("deviation", "deviaton")))
    assert command("schema", "new/study.yaml")[1] == schema
    small = [f"--set={each}" for each in ("datasets.train_size=64", "datasets.test_size=20", "models.epochs=1")]
    small += ["--set=datasets.calibration_size=40", "--name=small", "--in-process", "--no-report"]
    assert command("run", "new/study.yaml", *small)[0] == 0
    assert table(tmp_path / "results/small", "detection")["tpr"].count() == 6
    (tmp_path / "new/methods.py").write_text("mine")
    (tmp_path / "new/study.yaml").unlink()
    assert command("init", "new")[0] == 2 and (tmp_path / "new/methods.py").read_text() == "mine"


def test_the_bundled_specs_fit_the_schema(validator):
    for path in bundled_specs().values():
        validator.validate(yaml.safe_load(path.read_text()))


@pytest.mark.parametrize(
    ("sections", "is_valid"),
    [
        ({"attacks": "none", "seeds": 3}, True),
        ({"attacks": {"name": ["badnets", "blended"], "target": [0, "cat"], "source": [1, 2]}}, True),
        ({"models": [MODEL | {"mean": [[0.5, 0.5, 0.5], [0.4, 0.4, 0.4]], "std": 0.2, "lr": "1e-3"}]}, True),
        ({"models": [MODEL | {"precision": "auto"}], "x-mine": 1, "cleansers": None}, True),
        ({"attacks": ["badnet"]}, False),
        ({"attacks": [{"rate": 0.1}]}, False),
        ({"attacks": [{"name": "badnets", "rate": [0.1, 2]}]}, False),
        ({"attacks": [{"name": ["badnets", "blended"], "alpha": 0.1}]}, False),
        ({"models": [MODEL | {"epoch": 1}]}, False),
        ({"models": [MODEL | {"optimizer": "lion"}]}, False),
        ({"defenses": [{"name": "fused", "fpr": "low"}]}, False),
        ({"defences": ["fused"]}, False),
        ({"seeds": [-1]}, False),
        ({"resources": {"train": {"cpus": 0}}}, False),
    ],
)
def test_the_schema_judges_as_the_reader_does(tmp_path, validator, sections, is_valid):
    assert validator.is_valid(TINY | sections) == is_valid
    if is_valid:
        assert read_spec(write_spec(tmp_path, **sections)).studies
    else:
        with pytest.raises(InputError):
            read_spec(write_spec(tmp_path, **sections))
