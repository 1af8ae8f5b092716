"""A module that release 0.1.0 did not have is private, so that it can move without an alias."""

from tests.compat.names import is_public, modules_of, released_names


def test_the_only_new_public_module_is_the_api(pytestconfig):
    allowed = {name.module for name in released_names()} | {"moorage.api"}
    public = sorted(filter(is_public, modules_of(pytestconfig.rootpath)))
    assert "moorage.model.pods" in public
    new = [module for module in public if module not in allowed]
    assert not new, "\n".join(["Start a part of each of these paths with an underscore:", *new])
