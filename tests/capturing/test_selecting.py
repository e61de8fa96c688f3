"""A wait for a stand-in descriptor gives on replay what it gave when recorded."""

PROGRAM = """
    import os, select, selectors, sys, threading, types
    from retape.seams import selecting

    outside, feed = os.pipe()
    own, poke = os.pipe()
    stand_in = types.SimpleNamespace(name="pipe", waits_on=lambda writing: outside)
    selecting.FINDERS.append(lambda lane, fd: stand_in if fd == outside else None)
    names = {outside: "outside", own: "own"}

    def by_select(timeout):
        return select.select([outside, own], [], [], timeout)[0]

    def by_poll(timeout):
        poller = select.poll()
        for fd in names:
            poller.register(fd, select.POLLIN)
        return [fd for fd, _ in poller.poll(timeout * 1000)]

    def by_selector(timeout):
        with selectors.DefaultSelector() as selector:
            for fd in names:
                selector.register(fd, selectors.EVENT_READ)
            return [key.fd for key, _ in selector.select(timeout)]

    for wait in (by_select, by_poll, by_selector):
        print([names[fd] for fd in wait(0.01)])
        threading.Timer(0.01, os.write, [poke, b"x"]).start()
        print([names[fd] for fd in wait(30)], os.read(own, 1))
        live = not sys.argv[1:]
        if live:
            os.write(feed, b"x")
        print([names[fd] for fd in wait(30)])
        if live:
            os.read(outside, 1)
    """


def test_readiness_is_replayed(project):
    project.write("agent.py", PROGRAM)
    recorded = project.record()
    assert recorded.stdout.splitlines() == ["[]", "['own'] b'x'", "['outside']"] * 3
    replayed = project.retape("replay", "--", "python", "agent.py", "nothing comes", timeout=25)
    assert replayed.stdout == recorded.stdout
