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

from tests.support.configs import NO_ENCODER
from tests.support.environment import ROOT

pytestmark = pytest.mark.slow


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


def install(package, folder):
    """Gives the environment's programs and its packages."""
    source, environment = folder / "source", folder / "environment"
    shutil.copytree(
        ROOT, source, ignore=shutil.ignore_patterns(".*", "*.egg-info", "build", "dist")
    )
    venv.create(environment, symlinks=True)
    # The dependencies are borrowed by path, which doesn't activate the editable install among them.
    packages = next(environment.glob("lib/*/site-packages"))
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    options = "--no-deps", "--no-build-isolation", "--no-index", "--ignore-installed"
    pip = environment / "bin/python", "-m", "pip"
    call(*pip, "install", "--no-compile", *options, package(source))
    shutil.rmtree(source)
    return environment / "bin", packages


def contents(packages):
    """All but the files that record where they were installed from or to."""
    files = (path for path in packages.rglob("*") if path.is_file() and path.suffix != ".pyc")
    placed = ("RECORD", "direct_url.json")
    return {f.relative_to(packages): f.read_bytes() for f in files if f.name not in placed}


def test_a_wheel_and_a_git_url_install_the_same_copy_which_runs_an_audit(
    checkpoint, tmp_path, write
):
    programs, packages = install(wheel, tmp_path / "wheel")
    other_programs, other_packages = install(git_url, tmp_path / "git")
    assert contents(packages) == contents(other_packages)
    sources = {p.relative_to(ROOT) for p in ROOT.glob("auditor/**/*.*") if p.suffix != ".pyc"}
    assert not sources - contents(packages).keys()
    python, command = programs / "python", programs / "auditor"
    assert call(other_programs / "auditor", "--version") == call(command, "--version")

    config = write(
        "audit.json", json.dumps(NO_ENCODER | {"items": 6, "samples": 3, "max_tokens": 8})
    )
    printed = json.loads(call(command, "run", checkpoint, "--config", config, "--json"))
    assert next(m for m in printed["metrics"] if m["metric"] == "accuracy")["support"] == 6
    assert "<svg" in Path(call(command, "report", printed["run"]).strip()).read_text()
    where = "import auditor.migrations as m, probes as p; print(m.__file__, p.__file__)"
    assert all(os.path.realpath(packages) in path for path in call(python, "-c", where).split())
