"""Runs both SDK paths against a real server that speaks both protocols, such as llama-server.

It tests the client, not the model: a reply counts when it has the right shape, whatever it says.

Usage: python benchmarks/local_model.py BASE_URL [MODEL]
"""

import sys
import tempfile
from pathlib import Path
from typing import Literal

from orca_pipeline.documents import Model
from orca_pipeline.llm.client import ModelClient, ModelError, Usage
from orca_pipeline.llm.config import ModelChoice
from orca_pipeline.llm.fencing import fenced

SYSTEM = "You read a log line and name the service that failed."
LOG_LINES = {
    "payment": "payment: charge failed, invalid token",
    "cart": "cart: cannot connect to the cache",
    "shipping": "shipping: quote timed out after 5 s",
}


class Blame(Model):
    service: Literal["payment", "cart", "shipping"]


def run(choice: ModelChoice, cache: Path, label: str) -> int:
    """Prints a row, and returns the number of accepted replies."""
    usage, errors = Usage(), []
    client = ModelClient(choice, cache, usage, concurrency=1)
    for service, line in LOG_LINES.items():
        prompt = f'{fenced(line)}\nReply with this JSON only: {{"service": "{service}"}}'
        try:
            client.ask(SYSTEM, prompt, Blame)
        except ModelError as error:
            errors.append(error)
    accepted = len(LOG_LINES) - len(errors)
    cells = (choice.provider, label, accepted, usage.calls, usage.cached, usage.input_tokens, usage.output_tokens)
    print("|", " | ".join(map(str, cells)), "|", flush=True)
    for error in errors:
        print(f"    {error}", file=sys.stderr, flush=True)
    return accepted


def main(base_url: str, model: str = "local") -> None:
    print(f"| SDK | Run | Accepted of {len(LOG_LINES)} | Calls | Cached | Tokens in | Tokens out |\n{'|---' * 7}|")
    for provider in ("openai", "anthropic"):
        choice = ModelChoice(provider=provider, model=model, base_url=base_url, max_output_tokens=80)
        with tempfile.TemporaryDirectory() as cache:
            run(choice.model_copy(update={"max_output_tokens": 2}), Path(cache), "2-token limit")
            if not run(choice, Path(cache), "first"):
                sys.exit(f"no reply was accepted through the {provider} SDK")
            run(choice, Path(cache), "again")


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) in (2, 3) else sys.exit(__doc__)
