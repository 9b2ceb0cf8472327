from hypothesis import given
from hypothesis import strategies as st

from orca_pipeline.llm.fencing import fenced


@given(st.lists(st.sampled_from(["`", "```", "\n", "untrusted", " "])).map("".join))
def test_text_is_kept_and_cannot_close_its_fence(text):
    opening, _, rest = fenced(text).partition("\n")
    inside, _, closing = rest.rpartition("\n")
    assert inside == text
    assert opening == f"{closing}untrusted"
    assert closing.startswith("```")
    assert closing not in inside
