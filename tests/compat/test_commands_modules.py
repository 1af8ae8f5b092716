"""The methods that left the command line's classes still do what they did in release 0.1.0."""

import pytest

from tests.compat.names import resolve

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def test_a_search_is_still_built_from_text():
    search = resolve("moorage.cli.past.events", "Search").of("p", None, ["PodPlaced"], "5", None)
    assert (search.selection, search.since.sequence) == ("the pod default/p and the kinds PodPlaced", 5)


def test_a_verification_still_words_itself():
    result = resolve("moorage.cli.past.verifying", "Verification")("1", verified=True, epochs=1, steps=2, decisions=3)
    assert list(result.lines()) == ["Verified 3 decisions in 2 steps of 1 epoch: no difference."]


def test_a_bad_manifest_still_raises_the_commands_error(tmp_path):
    with pytest.raises(resolve("moorage.cli.errors", "CommandError"), match="it cannot be read"):
        resolve("moorage.cli.plan.manifests", "read_manifests")([str(tmp_path / "none")], recursive=False)
