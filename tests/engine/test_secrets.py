"""Redaction hides no change from a replay, leaves no late secret in an export, and does not stop a fork."""

import json

from support.web import Web

ASKING = """
    import os, httpx2
    headers = [("Authorization", "Bearer " + os.environ["SHOP_API_KEY"]), ("User-Agent", "shop/1")]
    headers += [("X-Scope", "read"), ("X-Scope", "list")]
    print(httpx2.get(os.environ["WEB"] + "/echo?key=q7Zr2Lm9Xw4Tb8Vn3Kd6", headers=headers, verify=False).text)
"""


def test_a_credential_and_noise_may_change_but_no_other_header_or_hidden_value(project):
    project.write("agent.py", ASKING)
    with Web() as web:
        recorded = project.record(env={**web.environ, "SHOP_API_KEY": "first-4711-key"})
    project.edit("agent.py", "shop/1", "shop/2")
    project.same_again(recorded, env={"SHOP_API_KEY": "other-0815-key"})
    for old, new, path in (('"read"', '"delete"', "x-scope"), ("q7Zr2Lm9Xw4Tb8Vn3Kd6", "all-users", "key")):
        project.write("agent.py", ASKING.replace(old, new))
        [divergence], _ = project.diverges()
        assert path in divergence["path"]


def test_an_export_leaves_out_a_secret_that_was_recognised_late(project):
    project.write(
        "agent.py",
        """
        import retape

        @retape.tool
        def look_up(what):
            return {"note": "the door opens to tiger-4711x", "login": {"password": "tiger-4711x"}}[what]

        print(len(look_up("note").split()), list(look_up("login")))
        """,
    )
    recorded = project.record()
    assert "The store still holds secrets" in recorded.stderr
    assert "tiger-4711x" in json.dumps(project.events())
    assert "were left out: password" in project.retape("export", "-o", "run.jsonl").stderr
    bundle = (project.folder / "run.jsonl").read_text()
    assert "tiger" not in bundle
    assert "the door opens to __redacted_password__" in bundle
    project.same_again(recorded, "run.jsonl", "--", "python", "agent.py")


def test_a_fork_goes_on_without_a_cookie_that_the_server_had_set(project):
    project.write(
        "agent.py",
        """
        import os, urllib.request
        opener = urllib.request.build_opener(urllib.request.HTTPCookieProcessor())
        for path in ("/leak?secret=x", "/before"):
            opener.open(os.environ["WEB"] + path).read()
        """,
    )
    with Web() as web:
        project.record(env=web.environ)
        assert "c00k1e" in web.seen[-1][3]["Cookie"]
        project.edit("agent.py", "/before", "/after")
        project.retape("fork", env=web.environ)
    [(_, path, _, headers)] = web.seen[2:]
    assert path == "/after"
    assert "redacted" not in str(headers)
