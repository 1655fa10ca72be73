import pytest

from agentd.tools.fetch import _Page


@pytest.mark.parametrize(
    ("html", "text"),
    [
        ("a<![x y]>b<![if !IE]>c", "abc"),
        ("Q&A", "Q&A"),
        # Shown as text, these took time in proportion to the square of their number.
        ("a" + "<b c " * 50, "a"),
        ("a" + "<!--" * 50, "a"),
    ],
)
def test_broken_markup_reads_as_in_a_browser(html, text):
    page = _Page()
    page.feed(html)
    assert page.text() == text
