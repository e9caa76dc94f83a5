"""Keep the results of a build's slow commands, and stand in for a command that has one.

A step's result is an `ActionResult`, in the same stores as any other. Unlike other actions, a step
is not declared: the tracer finds it.

    keeper.py    looks a step up when it starts, and keeps it when it ends
    key.py       makes its key, from its command line and its variables
    streams.py   records what it printed, and prints that again
    outputs.py   records the files that it wrote, and puts them in place again
    index.py     lists the steps that an operator has had, so that no other command is looked up
"""
