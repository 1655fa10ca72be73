"""What lasts from chat to chat: /remember, /settings, /thinking. Also /examples."""

from collections.abc import Iterable, Iterator
from functools import reduce
from typing import Any, get_args

from msgspec import inspect, structs

from agent_protocol.daemon_lines import Option, View
from agentd.context import Context
from agentd.errors import UsageError, suggestion
from agentd.feature import Command, Said
from agentd.features.memory import Memory
from agentd.markup import code, columns, fenced
from agentd.settings import Settings
from agentd.words import split_first

_DEFAULT = "default"
_PLAIN_TYPES = inspect.BoolType | inspect.IntType | inspect.FloatType | inspect.StrType | inspect.LiteralType
# These choose a server, which /model does with its checks.
_ELSEWHERE = ("model", "base_url")
_EXAMPLES = (
    ("Why does tests/test_parse.py fail? Fix it.", "Ask in plain words; the agent reads, edits and runs"),
    ("!git status", "Run a command yourself; the model sees its output (`!!` hides it)"),
    ("/permissions plan", "Get a plan before anything changes"),
    ("/diff", "See what the last turn changed"),
    ("/undo", "Put those files back"),
    ("/tree", "Go back to an earlier message, and try another way"),
    ("/create login-bug", "Keep this conversation under a name, and start afresh"),
    ("/resume rate limit", "Find the session that mentioned these words"),
    ("/compact the API decisions", "Free the window, and say what matters most"),
    ("/remember Run ruff before every commit", "Tell the model in every chat from now on"),
    ("/export review.html", "Write the conversation as a page"),
    ('agent run "Update the changelog" --permission auto', "One turn from a script"),
    ("git diff | agent run -", "Take the task from a pipe"),
)


async def _remember(context: Context, fact: str) -> View | Said:
    memory = context.feature(Memory)
    mask = context.events.secrets.mask
    if fact := mask(fact):
        memory.add(fact)
        return Said(f"Remembered, in {memory.path}.", {"path": str(memory.path), "fact": fact})
    text = mask(memory.read())
    shown = (
        f"{code(str(memory.path))}\n\n{text}" if text else "Nothing is remembered yet. Use `/remember FACT`."
    )
    return View("memory", shown, {"path": str(memory.path), "text": text})


async def _examples(context: Context, argument: str) -> View:
    text = "\n".join(f"- {code(line)}: {meaning}" for line, meaning in _EXAMPLES)
    data = [{"line": line, "meaning": meaning} for line, meaning in _EXAMPLES]
    return View("examples", text, {"examples": data})


def _plain_settings(table: Any = Settings, prefix: str = "") -> Iterator[tuple[str, inspect.Type]]:
    """Those that hold one value. Lists and tables are edited in the file."""
    info = inspect.type_info(table)
    assert isinstance(info, inspect.StructType)
    for field, declared in zip(info.fields, structs.fields(table), strict=True):
        kind, hint = field.type, declared.type
        if isinstance(kind, inspect.UnionType):
            kind, hint = kind.types[0], get_args(hint)[0]
        if isinstance(kind, inspect.LiteralType):
            # msgspec sorts the values, and a picker should keep their order.
            kind = inspect.LiteralType(get_args(hint))
        if isinstance(kind, inspect.StructType) and kind is field.type:
            yield from _plain_settings(kind.cls, f"{prefix}{field.name}.")
        elif isinstance(kind, _PLAIN_TYPES) and prefix + field.name not in _ELSEWHERE:
            yield prefix + field.name, kind


def _value(context: Context, key: str) -> Any:
    return reduce(getattr, key.split("."), context.settings)


def _spelled(value: Any) -> str:
    return _DEFAULT if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def _words(kind: inspect.Type) -> list[str]:
    listed = kind.values if isinstance(kind, inspect.LiteralType) else ()
    words = ("true", "false") if isinstance(kind, inspect.BoolType) else map(str, listed)
    # `bypass` is only ever entered by name.
    return [*(word for word in words if word != "bypass"), _DEFAULT]


async def _settings(context: Context, argument: str) -> View | Said:
    kinds = dict(_plain_settings())
    key, value = split_first(argument.replace("=", " ", 1))
    if not key and context.questions.can_choose:
        if not (
            key := await context.questions.choose("setting", "Change which setting?", _keys(context)) or ""
        ):
            return Said("Nothing was changed.")
    elif not key:
        rows = [
            (name, _value(context, name), context.config.origin(tuple(name.split(".")))) for name in kinds
        ]
        table = fenced(columns((name, _spelled(now), origin) for name, now, origin in rows))
        data = [{"key": name, "value": now, "origin": origin} for name, now, origin in rows]
        return View("settings", f"{table}\n\n`/settings KEY VALUE` saves one.", {"settings": data})
    if (key := key.lower().replace("-", "_")) in _ELSEWHERE:
        raise UsageError("/model chooses the model and its server.")
    if key not in kinds:
        where = f"Lists and tables are edited in {context.config.user_file}."
        raise UsageError(f"/settings has no {key[:80]!r}.{suggestion(key, kinds)} {where}")
    return await _change(context, key, kinds[key], value.strip("'\""))


async def _thinking(context: Context, level: str) -> Said:
    return await _change(context, "thinking", dict(_plain_settings())["thinking"], level)


async def _change(context: Context, key: str, kind: inspect.Type, value: str | None) -> Said:
    if not value:
        words = _words(kind)
        options, now = (Option(word, word) for word in words), _spelled(_value(context, key))
        value = await context.questions.choose(key, key, options, current=now, accepts_text=len(words) == 1)
    if value:
        context.config.save(key, None if value.strip().lower() == _DEFAULT else value)
    now = _value(context, key)
    saved = f" Saved in {context.config.user_file}." if value else ""
    return Said(f"{key} is {_spelled(now)}.{saved}", {"key": key, "value": now, "saved": bool(value)})


def _keys(context: Context, typed: str = "") -> Iterable[Option]:
    return (Option(key, key, _spelled(_value(context, key))) for key, _ in _plain_settings())


def _levels(context: Context, typed: str) -> Iterable[Option]:
    return (Option(word, word) for word in _words(dict(_plain_settings())["thinking"]))


COMMANDS = (
    Command("remember", "Keep a fact for every later chat, or show them", _remember, "[FACT]", ("memory",)),
    Command("settings", "Change a setting, and save it", _settings, "[KEY [VALUE]]", complete=_keys),
    Command("thinking", "Set how hard the model thinks, and save it", _thinking, "[LEVEL]", complete=_levels),
    Command("examples", "Show things to try", _examples),
)
