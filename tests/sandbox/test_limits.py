"""The limits of the search for secret files, just under each and past it."""

import pytest

from tests.support.tool_use import Tools, git, repository

pytestmark = [pytest.mark.real, pytest.mark.optin]


def readable(tools, project, text):
    (project / "peek").write_text(f"grep -rl {text} . --include='.env*' 2>/dev/null | wc -l")
    return int(tools.out("bash peek"))


@pytest.mark.parametrize("pattern", ["{}/.env", ".env.{}"])
def test_the_secret_files_that_are_hidden(agent, mock, project, pattern):
    tools = Tools(agent, mock, backend="bubblewrap")
    for number in range(201):
        if number == 200:
            assert readable(tools, project, "PRIVATE") == 0
        (path := project / pattern.format(number)).parent.mkdir(exist_ok=True)
        path.write_text("PRIVATE")
    assert readable(tools, project, "PRIVATE") == 1


def test_the_folders_that_are_searched(agent, mock, project):
    for number in range(999):
        (project / f"{number:03}").mkdir()
    (project / "998/.env").write_text("PRIVATE")
    tools = Tools(agent, mock, backend="bubblewrap")
    assert readable(tools, project, "PRIVATE") == 0
    (project / "0").mkdir()
    assert readable(tools, project, "PRIVATE") == 1


def test_the_changed_files_that_get_a_stand_in(agent, mock, project):
    paths = [repository(project) / ".env.0", *(project / f".env.{number}" for number in range(1, 17))]
    for path in paths:
        path.write_text("TRACKED")
    git(project, "add", "-A")
    for path in paths:
        path.write_text("PRIVATE")
    tools = Tools(agent, mock, backend="bubblewrap")
    assert (readable(tools, project, "TRACKED"), readable(tools, project, "PRIVATE")) == (16, 0)
    for size, shown in ((2**20, 1), (2**20 + 1, 0)):
        paths[0].write_text("LARGE".ljust(size))
        git(project, "add", ".env.0")
        paths[0].write_text("PRIVATE")
        assert readable(tools, project, "LARGE") == shown
