"""The examples in the README and the docs run as they are written.

Each page runs in an empty folder. A block that opens with ```csv title="cases.csv" is saved there
under that name first. `make check-deploy` runs the Helm examples.
"""

import json
import re
import shlex
from pathlib import Path

import pytest

from bnjax_service.cli.main import main, parser

ROOT = Path(__file__).parents[2]
PAGES = {path.name: path.read_text() for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}
# One never ends and the other is slow. Both have tests of their own.
ONLY_PARSED = ("serve", "demo")


def blocks(page, language):
    return "".join(re.findall(rf"^```{language}\n(.*?)^```", PAGES[page], re.DOTALL | re.MULTILINE))


def commands(page):
    return re.findall(r"^bnjax (.*)", blocks(page, "sh").replace("\\\n", ""), re.MULTILINE)


def served(text, address):
    return re.sub(r"127\.0\.0\.1:5005\d", address, text)


@pytest.fixture
def folder(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in re.findall(r'```\w+ title="([\w.-]+)"\n(.*?)```', PAGES[page], re.DOTALL):
        (tmp_path / name).write_text(text)


@pytest.mark.parametrize("page", sorted(page for page in PAGES if blocks(page, "python")))
def test_python_examples(page, address, folder):
    exec(served(blocks(page, "python"), address), {})


@pytest.mark.parametrize("page", sorted(page for page in PAGES if commands(page)))
def test_command_line_examples(page, address, folder):
    for command in commands(page):
        arguments = shlex.split(served(command, address), comments=True)
        if arguments[0] in ONLY_PARSED:
            parser().parse_args(arguments)
        else:
            assert main(arguments) == 0, command


def test_the_examples_are_found():
    assert all(blocks(page, "python") for page in ("README.md", "library.md", "grpc.md"))
    assert commands("command-line.md")


def test_the_container_starts_the_server():
    entry = re.search(r"ENTRYPOINT (.*)", (ROOT / "deploy/Dockerfile").read_text())[1]
    assert parser().parse_args(json.loads(entry)[1:]).run.__name__ == "serve"
