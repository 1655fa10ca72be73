import json
from contextlib import closing

import pytest

from tests.support.approvals import step
from tests.support.mock_model import call, calls, say
from tests.support.small_disk import SmallDisk


@pytest.fixture
def folder(home):
    return home / ".local/state/agentd/audit"


def records(agent, *filters):
    return [json.loads(line) for line in agent.cli("audit", "--json", *filters).stdout.splitlines()]


def test_every_decision_is_on_disk_before_its_effect(agent, mock, folder):
    daemon = agent.chat("--permission", "edit", "--sandbox", "off", person=True)
    step(daemon, mock, f"cp {folder}/*.jsonl seen", answer="once")
    seen = [json.loads(line) for line in (agent.project / "seen").read_text().splitlines()]
    assert [record["kind"] for record in seen] == [
        "tool.call",
        "classifier.verdict",
        "policy.decision",
        "approval.decided",
    ]
    assert all(record["details"] == daemon.events(record["kind"])[0]["details"] for record in seen)


def test_without_its_record_nothing_runs(agent, mock, project, folder):
    daemon = agent.chat("--permission", "edit", person=True)
    mock.script(calls(call("shell", command="touch x")))
    daemon.send("message", text="go")
    approval = daemon.until("approval")
    [log] = folder.iterdir()
    log.rename(folder / "kept")
    log.mkdir()
    daemon.send("answer", id=approval["id"], decision="once")
    assert daemon.until("turn", phase="end")["outcome"] == "error"
    assert "Cannot write the audit log" in daemon.events("error")[0]["text"]
    assert not daemon.request("shell", command="touch x")["ok"]
    assert not (project / "x").exists()

    log.rmdir()
    (folder / "kept").rename(log)
    mock.script(say("back"))
    assert daemon.turn("again")["outcome"] == "ok"
    assert agent.cli("audit", "verify").returncode == 0


def test_a_log_that_begins_on_a_disk_with_one_page_left_verifies(agent, home):
    with closing(SmallDisk(home)) as disk:
        agent.wrapper = [*disk.enter, "env", f"--chdir={agent.project}"]
        daemon = agent.chat("--ephemeral", "--sandbox", "off")
        agent.wrapper = []
        daemon.command("/help")
        disk.fill(pages_left=1)
        for _ in range(2):
            assert "No space left" in daemon.request("shell", command="true")["error"]["message"]
        daemon.close()
    assert (verified := agent.cli("audit", "verify")).returncode == 0, verified.stdout


def test_known_keys_are_masked_and_never_granted(agent, mock, folder):
    key = agent.env["SOME_API_KEY"] = "sk-0123456789abcdefghij"
    daemon = agent.chat("--permission", "edit", person=True)
    [approval] = step(daemon, mock, f"echo {key}; rm -rf {key}", answer="always").asked
    assert approval["pattern"] is None
    [log] = folder.iterdir()
    assert "[secret]" in log.read_text() and key not in log.read_text()


def test_typed_commands_are_audited_and_only_a_person_leaves_the_sandbox(agent, home):
    line = {"command": f"touch {home}/outside", "sandbox": False}
    assert not agent.chat().request("shell", **line)["ok"]
    assert not (home / "outside").exists()
    daemon = agent.chat("--permission", "edit", person=True)
    assert daemon.request("shell", **line)["ok"]
    assert (home / "outside").exists() and not daemon.of("approval")
    [record] = records(agent, "--kind", "tool.call")
    assert record["details"]["typed"] and record["details"]["input"]["reach"] == "outside"


def test_listing_filtering_and_verifying(agent, mock, folder, tmp_path):
    daemon = agent.chat("--permission", "edit")
    step(daemon, mock, "echo '\x1b[2J'", call("write_file", path="Notes", content=""))
    listing = agent.cli("audit").stdout
    assert len(listing.splitlines()) == 8 and "allow: echo only reads" in listing and "\x1b" not in listing
    assert [record["seq"] for record in records(agent, "--last", "2")] == [7, 8]
    assert len(records(agent, "--tool", "write_file", "--session", daemon.ready["session"])) == 4
    assert len(records(agent, "--kind", "approval.*", "--grep", "notes", "--since", "2000-01-01")) == 1
    assert not records(agent, "--since", "2999-01-01")
    assert not records(agent, "--cwd", str(tmp_path))
    assert agent.cli("audit", "--since", "soon").returncode == 2

    assert agent.cli("audit", "verify").returncode == 0
    [log] = folder.iterdir()
    log.write_bytes(log.read_bytes().replace(b'"decision":"no"', b'"decision":"once"') + b"\xff\n")
    verified = agent.cli("audit", "verify")
    assert verified.returncode == 1 and "was altered" in verified.stdout
    assert "Line 9" in agent.cli("audit").stderr
