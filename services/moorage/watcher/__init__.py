"""Turns Kubernetes objects into facts, with only the fields that Moorage reads. It is the only service that watches."""

from moorage._compat import keep_old_modules

keep_old_modules(__name__)
