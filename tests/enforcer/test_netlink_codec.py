from contextlib import suppress

from hypothesis import given
from hypothesis import strategies as st

from moorage.enforcer.nft.codec import Message, attribute, attributes, find, messages, nested, text

KINDS = st.integers(0, 0x3FFF)
ATTRIBUTES = st.lists(st.tuples(KINDS, st.binary(max_size=40)))
MESSAGES = st.lists(st.builds(Message, KINDS, KINDS, st.integers(0, 2**32 - 1), st.binary(max_size=40)))


@given(ATTRIBUTES, KINDS)
def test_attributes_come_back_from_any_depth(listed, outer):
    assert list(attributes(find(nested(outer, nested(1, *(attribute(*each) for each in listed))), outer, 1))) == listed


@given(st.text(), st.integers(0, 2**32 - 1))
def test_text_and_numbers_come_back(words, number):
    data = attribute(1, words) + attribute(2, number)
    assert (text(find(data, 1)), int.from_bytes(find(data, 2))) == (words, number)


@given(MESSAGES)
def test_messages_come_back(listed):
    assert list(messages(b"".join(each.encode() for each in listed))) == listed


@given(
    st.binary()
    | st.builds(lambda listed, cut: b"".join(each.encode() for each in listed)[:cut], MESSAGES, st.integers(0, 99))
)
def test_garbage_is_refused_or_read_within_its_bounds(data):
    with suppress(ValueError):
        assert sum(4 + len(value) for _, value in attributes(data)) <= len(data)
    with suppress(ValueError):
        assert sum(16 + len(each.body) for each in messages(data)) <= len(data)
