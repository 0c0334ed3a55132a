"""The installed product, outside the checkout."""

import json
import os
import shutil
import site
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from tests.conftest import NO_ENCODER, ROOT


def call(*words, **settings):
    outcome = subprocess.run(words, capture_output=True, text=True, **settings)
    assert outcome.returncode == 0, outcome.stderr
    return outcome.stdout


def wheel(source):
    call(sys.executable, "-m", "build", "--no-isolation", source)  # By way of the sdist.
    return next(source.glob("dist/*.whl"))


def git_url(source):
    author = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    for words in (["init"], ["add", "."], [*author, "commit", "-m", "Copy"]):
        call("git", *words, cwd=source)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("package", [wheel, git_url])
def test_an_installed_copy_runs_an_audit(checkpoint, tmp_path, write, package):
    source, environment = tmp_path / "source", tmp_path / "environment"
    shutil.copytree(
        ROOT, source, ignore=shutil.ignore_patterns(".*", "*.egg-info", "build", "dist")
    )
    venv.create(environment, symlinks=True)
    # The dependencies are borrowed by path, which doesn't activate the editable install among them.
    packages = next(environment.glob("lib/*/site-packages"))
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    python, command = environment / "bin/python", environment / "bin/auditor"
    options = "--no-deps", "--no-build-isolation", "--no-index", "--ignore-installed"
    call(python, "-m", "pip", "install", *options, package(source))
    shutil.rmtree(source)

    config = write(
        "audit.json", json.dumps(NO_ENCODER | {"items": 6, "samples": 3, "max_tokens": 8})
    )
    printed = json.loads(call(command, "run", checkpoint, "--config", config, "--json"))
    assert next(m for m in printed["metrics"] if m["metric"] == "accuracy")["support"] == 6
    assert "<svg" in Path(call(command, "report", printed["run"]).strip()).read_text()
    where = "import auditor.migrations as m, probes as p; print(m.__file__, p.__file__)"
    assert all(os.path.realpath(packages) in path for path in call(python, "-c", where).split())
