"""The manual's links lead somewhere, and its commands and files are ones that the product takes."""

import re
import shlex
from pathlib import Path

import pytest
import typer.main

from aads_ros.cli import make_app
from aads_ros.messages.profile import read_profile
from aads_ros.traffic.scenario import read_scenario

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def find_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists()
        assert not anchor or anchor in list_anchors(target)


def test_the_readme_lists_every_page():
    assert [page for page in PAGES[1:] if f"(docs/{page.name}" not in PAGES[0].read_text()] == []


def test_every_command_line_parses():
    script = "".join(block for page in PAGES for block in find_code_blocks(page, "sh")).replace(
        "\\\n", ""
    )
    lines = re.findall(r"^aads (.*)", script, re.MULTILINE)
    assert len(lines) > 20
    program = typer.main.get_command(make_app())
    for line in lines:
        command, arguments = program, shlex.split(line, comments=True)
        while hasattr(command, "commands"):
            command = command.commands[arguments.pop(0)]
        command.make_context(f"aads {line}", arguments)


def test_the_scenario_and_the_profile_are_valid(tmp_path):
    for name in ("scenarios", "profiles"):
        (tmp_path / f"{name}.yaml").write_text(
            find_code_blocks(ROOT / f"docs/{name}.md", "yaml")[0]
        )
    assert read_scenario(tmp_path / "scenarios.yaml").agents[0].name == "lead car"
    assert read_profile(tmp_path / "profiles.yaml").base_frame == "base_footprint"
