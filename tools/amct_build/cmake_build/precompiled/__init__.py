"""Precompile the headers of torch that a source starts with, once for all builds.

Most of the time that GCC needs for an operator goes into those headers. A compile is *offered* a
precompiled header with `-include`, which gives the same object as the source's own first lines.

    commands.py   which compiles can take one, and which of their flags it must be made with
    includes.py   which headers a source starts with
    headers.py    making one, keeping it, and knowing that it still holds
    offers.py     which compile gets which, and when making one is worth the wait
    rules.py      putting an offer into the rules of Make or Ninja
"""
