"""Run a command with the SDKs pointed at a mock provider, so that the examples need no key and no network.

python with_mock.py retape record -- python openai_agent.py
"""

import os
import subprocess
import sys

from retape.mock import MockProvider, Reply, ToolCall


def model(request):
    """Ask for both rooms at once, then repeat what the tools said."""
    results = [result.content for message in request.messages for result in message.tool_results]
    if results:
        return Reply("Both rooms are held. " + "; ".join(results), chunk_delay=0.001)
    return Reply(tool_calls=[ToolCall(name="hold_room", arguments={"city": city}) for city in ("Lisbon", "Porto")])


def variables(provider):
    return provider.environ | {
        "GOOGLE_GEMINI_BASE_URL": provider.url,
        "GEMINI_API_KEY": "mock-gemini-key-000000000000",
        "AWS_ENDPOINT_URL_BEDROCK_RUNTIME": provider.url,
        "AWS_ACCESS_KEY_ID": "mock-aws-key-id-0000",
        "AWS_SECRET_ACCESS_KEY": "mock-aws-secret-000000000000",
        "AWS_DEFAULT_REGION": "us-east-1",
        # These would call their makers' own hosts.
        "OPENAI_AGENTS_DISABLE_TRACING": "1",
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    }


if __name__ == "__main__":
    if not sys.argv[1:]:
        sys.exit(__doc__)
    with MockProvider(model) as provider:
        sys.exit(subprocess.run(sys.argv[1:], env=os.environ | variables(provider)).returncode)
