"""Model servers. A request runs down this list:

models.py       a name becomes a Model, at the provider that presets.py describes
remote.py       that Model: its retries and repairs; advice.py words what it gives up on
server.py       one attempt, on a client from connections.py; failures.py says why it failed
streaming.py    follows the response to its end
dialects/       the three wire formats

Beside it: keys/, catalogue/, and recording.py for `--record` and `replay:FILE`.
"""
