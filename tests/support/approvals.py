"""One scripted step through the real daemon, with its approvals answered."""

from types import SimpleNamespace

from tests.support.mock_model import call, calls, say


def step(daemon, mock, *made, answer="no", reason=None):
    """A string is a shell line. Returns the approvals `asked`, and what the model was `told` of each call."""
    made = [call("shell", command=one) if isinstance(one, str) else one for one in made]
    mock.script(calls(*made, piece=10_000), say("done"))
    daemon.send("message", text="go")
    asked = []
    while True:
        line = daemon.until(where=lambda line: line["type"] == "approval" or line.get("phase") == "end")
        if line["type"] == "turn":
            break
        asked.append(line)
        daemon.send("answer", id=line["id"], decision=answer, reason=reason)
    assert line["outcome"] == "ok", daemon.events("error")
    told = [message["content"] for message in mock.requests[-1]["messages"] if message["role"] == "tool"]
    return SimpleNamespace(asked=asked, told=told[-len(made) :], refused=line.get("refused", []))


def offered(mock):
    """The tools of the last request, by name."""
    return {tool["function"]["name"]: tool for tool in mock.requests[-1]["tools"]}
