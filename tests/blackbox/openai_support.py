"""The official OpenAI client, pointed at a test's server."""

import openai

from serving import PATIENCE_SECONDS


def official_client(server, key="unused", strict=True):
    """A strict client fails on a response that does not match the API's types."""
    return openai.OpenAI(
        base_url=f"{server.url}/v1",
        api_key=key,
        max_retries=0,
        timeout=PATIENCE_SECONDS,
        http_client=openai.DefaultHttpxClient(trust_env=False),  # never through a proxy
        _strict_response_validation=strict,
    )
