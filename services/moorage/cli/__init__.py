"""The `moorage` command. Each part imports only those listed after it:

- `main` assembles the application.
- `commands/` declares each command and its flags. `commands/_handlers/` holds what the commands then do.
- `_hosting/` runs services in this process, and `_render/` turns values into text.
- `_flags/` has the flags that commands share, and their validation.

A command imports its handler only when it runs, so that `--help` is instant.
"""

from moorage._compat import keep_old_modules

keep_old_modules(__name__)
