"""What sessions cost: by genai-prices, by the user's prices, and as the commands show it."""

import json

import pytest

from retape.base.settings import Price, read_settings
from retape.mock import MockProvider, Reply, Usage
from retape.model.errors import InvalidInput
from retape.wire.prices import Charge, Prices, dollars

MILLION = Usage(1_000_000, 1_000_000)
JUNE_2025 = 1_750_000_000

AGENT = """
    import json, os, sys, urllib.request
    for model in sys.argv[1:]:
        body = {"model": model.rstrip("~"), "messages": [], "stream": model.endswith("~")}
        urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", json.dumps(body).encode()).read()
"""


@pytest.mark.parametrize(
    ("charge", "cost"),
    [
        (Charge(MILLION, "gpt-4o-2024-08-06"), 12.5),
        (Charge(MILLION, "openai/gpt-4o"), 12.5),
        (Charge(Usage(1_000_000, 0, 500_000), "gpt-4o", url="http://127.0.0.1:4000/v1/chat/completions"), 1.875),
        (Charge(Usage(100_000, 0, 50_000, 0, 50_000), "claude-sonnet-4-20250514"), 0.015 + 0.1875),
        (Charge(Usage(1_000_000), "text-embedding-3-small"), 0.02),
        (Charge(Usage(1_000_000), "amazon.nova-pro-v1:0"), 0.8),
        (Charge(Usage(1_000_000), "llama-3.3-70b-versatile", url="https://api.groq.com/openai/v1/chat"), 0.59),
        # A long prompt has a higher rate, and a price that has changed since does not apply.
        (Charge(Usage(100_000), "models/gemini-2.5-pro"), 0.125),
        (Charge(Usage(1_000_000), "gemini-2.5-pro"), 2.5),
        (Charge(Usage(1_000_000), "o3", timestamp=JUNE_2025 - 30 * 86400), 10),
        (Charge(Usage(1_000_000), "o3", timestamp=JUNE_2025), 2),
        (Charge(MILLION, "big-2030-01-01", asked="big"), 40),
        (Charge(Usage(1_000_000, 0, 500_000), "big"), 10),
        (Charge(Usage(1_000_000, 0, 500_000, 0, 250_000), "gpt-4.1"), 2.5 + 0.5 + 5),
        (Charge(MILLION, "local-7b"), 0),
        (Charge(MILLION, "small"), None),
        (Charge(MILLION, ""), None),
        (Charge(None, "big"), None),
        (Charge(Usage(-5, 1), "big"), None),
    ],
)
def test_the_cost_of_a_call(charge, cost):
    own = {
        "big": Price(input=10, output=30),
        "gpt-4.1": Price(input=10, output=30, cached=1, cache_write=20),
        "local-*": Price(input=0, output=0),
    }
    assert Prices(own).of(charge._replace(timestamp=charge.timestamp or JUNE_2025 + 60 * 86400)) == (
        cost and pytest.approx(cost)
    )


def test_small_amounts_keep_their_digits():
    assert [*map(dollars, (0, 1234.5, 0.0123, -0.00002, None))] == [
        *("$0.00", "$1,234.50", "$0.0123", "-$0.000020", "unknown")
    ]


@pytest.mark.parametrize(
    "price", ["3", "{input=1}", "{input=-1,output=1}", "{input=nan,output=1}", "{input=inf,output=1}", '{input="1"}']
)
def test_a_bad_price_is_refused(tmp_path, monkeypatch, price):
    (tmp_path / "pyproject.toml").write_text(f"[tool.retape.prices]\nbig = {price}")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InvalidInput, match="dollars a million tokens"):
        read_settings()


def test_the_commands_agree(project):
    project.write("agent.py", AGENT)
    project.write("pyproject.toml", "[tool.retape.prices]\nbig = { input = 10, output = 30 }")
    models = {"two": ["big", "big"], "mixed": ["big", "gpt-4o"], "unknown": ["big", "small"], "unreported": ["big~"]}
    with MockProvider(lambda _: Reply("Yes.", usage=Usage(1000, 100))) as provider:
        for name, args in models.items():
            project.record("--name", name, args=args, env=provider.environ)
    costs = {"two": 0.026, "mixed": 0.0165, "unknown": None, "unreported": None}
    assert {each["name"]: each["cost_usd"] for each in project.sessions()} == costs
    assert "$0.0260" in project.retape("ls").stdout
    assert "cost     $0.0260" in project.retape("show", "two").stdout
    assert "$0.0260 → $0.0165 (-$0.0095)" in project.retape("diff", "two", "mixed", code=1).stdout
    for name in ("mixed", "unreported", "unknown"):
        said = json.loads(project.retape("analyze", name, "--json").stdout)["conversation"]
        assert said["cost_usd"] == costs[name]
    assert said["cost_by_model"] == {"big": 0.013, "small": None}
