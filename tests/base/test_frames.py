import os
import sys

from retape.base import frames


def test_an_installed_command_is_not_listed_among_the_users_frames():
    command = os.path.join(os.path.dirname(sys.executable), "tool")
    program = {"__name__": "__main__", "__file__": "agent.py", "frames": frames}
    exec(compile("def main(): return frames.user_frames()", "agent.py", "exec"), program)
    script = {"__name__": "__main__", "__file__": command, "main": program["main"]}
    exec(compile("found = main()", command, "exec"), script)
    assert script["found"][0] == "agent.py:1 in main()"
    assert not any("tool:1" in line for line in script["found"])
