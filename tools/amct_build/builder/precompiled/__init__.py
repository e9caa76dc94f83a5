"""Precompile the headers of torch that a source starts with, once for all builds.

Most of the time that GCC needs for an operator goes into those headers. A compile gets a
precompiled header (PCH) with `-include`, which gives the same object as the source's first lines.

    commands.py   finds the compiles that can take one, and the flags that it must be made with
    includes.py   finds the headers that a source starts with
    headers.py    makes one, as an action
    choice.py     chooses which compile gets which, and when making one is worth the wait
    rules.py      puts one into the rules of Make or Ninja
"""
