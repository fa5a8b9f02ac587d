"""CPU for each extra trial on each provider, beside that of its bare SDK. It needs the `providers` extra."""

import argparse
import sys
from pathlib import Path

from bench import EVALCLIMB, Bench, bench

MODELS = ("bedrock:us.anthropic.claude-sonnet-5", "vertex:claude-sonnet-5", "foundry:claude-sonnet-5", "openai:gpt-4o")
BARE = [sys.executable, str(Path(__file__).with_name("peers") / "bare_provider.py")]
FEW = 100


def pointed_at(url: str) -> dict[str, str]:
    addresses = (*(f"ANTHROPIC_{cloud}_BASE_URL" for cloud in ("BEDROCK", "VERTEX", "FOUNDRY")), "OPENAI_BASE_URL")
    keys = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "CLOUDSDK_AUTH_ACCESS_TOKEN", "ANTHROPIC_FOUNDRY_API_KEY")
    others = {"AWS_REGION": "us-east-1", "AWS_EC2_METADATA_DISABLED": "true", "CLOUD_ML_REGION": "global"}
    dummies = dict.fromkeys((*keys, "OPENAI_API_KEY", "ANTHROPIC_VERTEX_PROJECT_ID"), "loopback")
    return dict.fromkeys(addresses, url) | dummies | others


def cpu(on: Bench, command: list[str], model: str, trials: int) -> float:
    folder = on.eval(trials, app={"model": model, "system_prompt": "prompt.md", "max_tokens": 64})
    on.load()
    seconds = on.run(command, folder, pointed_at(on.url)).cpu
    if (served := len(on.load()["spans"])) != trials:
        sys.exit(f"{model} made {served} calls for {trials} trials.")
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=10_000)
    many = parser.parse_args().trials
    with bench() as on, on.serving():
        print("| Model | evalclimb | Its bare SDK | Ratio |\n|---|---|---|---|")
        for model in MODELS:
            ours, bare = (
                1000 * (cpu(on, command, model, many) - cpu(on, command, model, FEW)) / (many - FEW)
                for command in ([EVALCLIMB, "baseline", "eval.yaml"], [*BARE, model])
            )
            print(f"| `{model}` | {ours:.2f} ms | {bare:.2f} ms | {ours / bare:.2f} |", flush=True)


if __name__ == "__main__":
    main()
