"""Each stated limit of the gate, just under it and past it, in a daemon with caps on memory and CPU time."""

import resource

import pytest

from tests.support.approvals import step
from tests.support.mock_model import call, calls

MB = 2**20


def capped(daemon):
    resource.prlimit(daemon.process.pid, resource.RLIMIT_DATA, (300 * MB, 300 * MB))
    resource.prlimit(daemon.process.pid, resource.RLIMIT_CPU, (30, 30))
    return daemon


def reasons(agent, mock, *lines):
    """In `edit` nobody answers, so a line runs only if it was judged to be read-only."""
    daemon = capped(agent.chat("--permission", "edit", "--sandbox", "off"))
    step(daemon, mock, *lines)
    return ["; ".join(event["details"]["reasons"]) for event in daemon.events("classifier.verdict")]


def test_lines_that_would_crash_or_stall_the_parser(agent, mock):
    expected = {
        "echo {\U0010ffff} é": "echo only reads",
        "a|" * 20_000: "more than 2,000 pipes",
        "cat <<A " * 30_000: "too intricate",
        "cat <<E\n" + "$a " * 80_000 + "\nE": "too intricate",
        "$(" * 3000 + "a" * 200_000 + ")" * 3000: "too intricate",
    }
    for wanted, found in zip(expected.values(), reasons(agent, mock, *expected), strict=True):
        assert wanted in found


@pytest.mark.optin
@pytest.mark.parametrize(
    ("under", "past", "reason"),
    [
        (": " + "a" * (256 * 1024 - 2), ": " + "a" * (256 * 1024 - 1), "longer than 256 KiB"),
        (": " + "a " * 19_996, ": " + "a " * 19_997, "more than 20,000 pieces"),
        ("env " * 16 + "true", "env " * 17 + "true", "more than 16 commands"),
        (": '" + "|" * 2000 + "'", ": '" + "|" * 2001 + "'", "more than 2,000 pipes"),
        ("wc <<E\n" + "some text, then $a\n" * 4000 + "E", "cat <<A " * 30_000, "too intricate"),
    ],
    ids=["bytes", "nodes", "wrappers", "pipes", "effort"],
)
def test_the_size_of_a_line(agent, mock, under, past, reason):
    first, second = reasons(agent, mock, under, past)
    assert first.endswith("only reads") and reason in second


@pytest.mark.optin
def test_the_files_of_a_reading_command(agent, mock, project):
    (project / "d").mkdir()
    for number in range(19_999):
        (project / f"d/{number}").touch()
    named = "cat " + " ".join(f"d/{number}" for number in range(19_000))
    assert all(
        found.endswith("only reads") for found in reasons(agent, mock, "grep -r a d", "cat d/*", named)
    )
    for name in "ab":
        (project / "d" / name).touch()
    assert all("may read any file" in found for found in reasons(agent, mock, "grep -r a d", "cat d/*"))


@pytest.mark.optin
def test_the_files_that_need_trust(agent, project):
    (project / ".agentd").mkdir()
    for number in range(5000):
        (project / f".agentd/{number}").touch()
    daemon = capped(agent.chat())
    for name, size, trusted in (
        ("0", 64 * MB, True),
        ("0", 64 * MB + 1, False),
        ("0", 0, True),
        ("x", 0, False),
    ):
        with (project / ".agentd" / name).open("wb") as file:
            file.truncate(size)
        assert daemon.command("/trust yes")["ok"] == trusted


@pytest.mark.optin
def test_the_size_of_a_question(agent, mock):
    daemon = capped(agent.chat(person=True))
    options = [str(number) for number in range(21)]
    told = step(
        daemon, mock, call("ask", question="a" * 4001), call("ask", question="a", options=options)
    ).told
    assert "4000" in told[0] and "20" in told[1] and not daemon.of("choice")
    mock.script(calls(call("ask", question="a" * 4000, options=options[:20])))
    daemon.send("message", text="go")
    assert len(daemon.until("choice")["options"]) == 20
