import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_protocol.client_lines import Message
from agent_protocol.daemon_lines import Delta, Turn
from agent_protocol.framing import BadLine, LineSplitter, decode_client_line, decode_daemon_line, encode_line
from agent_protocol.terminal import harmless


@given(st.lists(st.text(), max_size=5), st.integers(1, 9))
def test_any_text_survives_any_cut_of_the_stream(texts, size):
    stream = b"".join(encode_line(Message(text)) for text in texts)
    splitter = LineSplitter()
    lines = [line for start in range(0, len(stream), size) for line in splitter.feed(stream[start:][:size])]
    assert [decode_client_line(line).text for line in lines] == texts


def test_a_line_is_one_line_to_every_reader():
    text = "a\u2028b\u2029c\x85d\ne\rf"
    line = encode_line(Delta("text", text)).decode()
    assert len(line.splitlines()) == 1
    assert json.loads(line)["text"] == text


def test_a_lone_surrogate_does_not_stop_a_line():
    assert json.loads(encode_line(Delta("text", "é\udc80")))["text"] == "é?"


def test_bom_crlf_blank_lines_and_a_missing_last_break_are_fine():
    splitter = LineSplitter()
    assert splitter.feed(b"\xef\xbb\xbf{}\r\n\r\n  \n[]") + splitter.feed(b"") == [b"{}", b"[]"]


def test_a_long_line_is_refused_once_before_it_ends_and_the_next_is_read():
    splitter = LineSplitter(limit=8)
    assert [line.code for line in splitter.feed(b"123456789")] == ["too_large"]
    assert splitter.feed(b"0" * 50) == []
    assert splitter.feed(b"0\n12345678\n") == [b"12345678"]


@pytest.mark.parametrize(
    ("line", "code", "ref"),
    [
        (b"null", "bad_json", None),
        (b'{"type":"message","text":"\xff"}', "bad_field", None),
        (b'{"type":"message","text":"\\ud800","ref":1}', "bad_json", None),
        (b'{"type":"hello","x":' + b"[" * 100_000, "bad_json", None),
        (b'{"type":"message","text":3,"ref":"a"}', "bad_field", "a"),
        (b'{"type":"message","text":"a","ref":[]}', "bad_field", None),
        (b'{"type":"dance","ref":7}', "unknown_type", 7),
        (b'{"type":[],"ref":7}', "unknown_type", 7),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_bad_line_names_its_fault_and_keeps_its_ref(line, code, ref):
    with pytest.raises(BadLine) as raised:
        decode_client_line(line)
    assert (raised.value.code, raised.value.ref) == (code, ref)


def test_unknown_fields_and_later_types_are_ignored():
    assert decode_client_line(b'{"type":"message","text":"a","colour":1}') == Message("a")
    assert decode_daemon_line(b'{"type":"weather","seq":1}') is None


def test_a_later_channel_is_passed_over_and_a_later_outcome_still_ends_the_turn():
    assert decode_daemon_line(b'{"type":"delta","channel":"audio","text":"a"}') is None
    assert decode_daemon_line(b'{"type":"turn","phase":"end","turn":1,"outcome":"paused"}') == Turn("end", 1)
    with pytest.raises(BadLine):
        decode_daemon_line(b'{"type":"delta","channel":"text","text":1}')


def test_what_a_terminal_would_obey_is_spelled_out():
    assert harmless("a\x1b[2J\u202eb\x9b\r\n\tc\r") == "a^[[2J<U+202E>b<U+009B>\n\tc^M"
