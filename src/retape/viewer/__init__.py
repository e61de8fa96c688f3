"""The viewer: one page, in `web/`, that reads named resources of JSON.

`library` makes the resources. `app` serves them on demand, and `report` writes them into the page, so the served viewer
and the one-file report are the same code.
"""
