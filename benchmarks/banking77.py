"""Climb a router on real customer messages, with the local model and the glossary proposer.

    python benchmarks/banking77.py PATH [--quick] [--per-queue 35] [--seed 0]

PATH is `train.csv` of BANKING77, or its folder: Casanueva et al. 2020, "Efficient Intent Detection with Dual Sentence
Encoders", from PolyAI-LDN/task-specific-datasets, CC BY 4.0. The messages and their intents are theirs; the grouping
of intents into queues is this script's. The eval and its report are left in a temporary folder.
"""

import argparse
import csv
import json
import random
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from evalclimb.cli.main import execute
from evalclimb.core.default_models import DEMO

QUEUES = {
    "card": "activate_my_card card_about_to_expire card_arrival card_delivery_estimate getting_spare_card "
    "order_physical_card",
    "payment": "card_payment_fee_charged declined_card_payment pending_card_payment request_refund "
    "transaction_charged_twice",
    "transfer": "beneficiary_not_allowed cancel_transfer failed_transfer pending_transfer transfer_timing "
    "transfer_not_received_by_recipient",
    "cash": "atm_support cash_withdrawal_charge declined_cash_withdrawal pending_cash_withdrawal "
    "wrong_amount_of_cash_received",
    "topup": "automatic_top_up pending_top_up top_up_failed top_up_limits top_up_reverted",
    "exchange": "exchange_charge exchange_rate exchange_via_app fiat_currency_support",
    "account": "edit_personal_details passcode_forgotten terminate_account unable_to_verify_identity "
    "verify_my_identity",
}
PROMPT = (
    f"You route support tickets for our banking app.\nQueues: {', '.join(QUEUES)}.\nReply with the queue as JSON.\n"
)


def sample(path: Path, per_queue: int, seed: int) -> list[dict[str, object]]:
    queue_of = {intent: queue for queue, intents in QUEUES.items() for intent in intents.split()}
    cases: dict[str, list[dict[str, object]]] = defaultdict(list)
    with path.open(encoding="utf-8-sig", newline="") as file:
        for row in csv.DictReader(file):
            if queue := queue_of.get(row.get("category", "")):
                case = {"input": row["text"], "expected": queue, "tags": [row["category"]], "source": "BANKING77"}
                cases[queue].append(case)
    if short := [queue for queue in QUEUES if len(cases[queue]) < per_queue]:
        sys.exit(f"{path} has fewer than {per_queue} messages for {', '.join(short)}. Is it BANKING77's train.csv?")
    rng = random.Random(seed)
    return [case for queue in QUEUES for case in rng.sample(cases[queue], per_queue)]


def write_eval(folder: Path, cases: list[dict[str, object]], model: str, seed: int) -> None:
    schema = {
        "type": "object",
        "properties": {"queue": {"type": "string", "enum": list(QUEUES)}},
        "required": ["queue"],
        "additionalProperties": False,
    }
    settings = {
        "name": "banking77",
        "cases": "cases.jsonl",
        "app": {"model": model, "system_prompt": "prompt.md", "max_tokens": 32, "output_schema": schema},
        "grader": {"type": "label"},
        "repeats": 1,
        "seed": seed,
        "hillclimb": {"rounds": 3, "proposer": {"glossary": model}},
    }
    (folder / "eval.yaml").write_text(json.dumps(settings, indent=2))
    (folder / "prompt.md").write_text(PROMPT)
    (folder / "cases.jsonl").write_text("".join(f"{json.dumps(case)}\n" for case in cases))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("path", type=Path)
    parser.add_argument("--quick", action="store_true", help="take the smaller model")
    parser.add_argument("--per-queue", type=int, default=35)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    path = options.path / "train.csv" if options.path.is_dir() else options.path
    if not path.is_file():
        parser.error(f"there is no file {path}")
    cases = sample(path, options.per_queue, options.seed)
    folder = Path(tempfile.mkdtemp(prefix="banking77-"))
    write_eval(folder, cases, DEMO if options.quick else "local:HuggingFaceTB/SmolLM2-1.7B-Instruct", options.seed)
    return execute(["hillclimb", str(folder), "--yes"])


if __name__ == "__main__":
    sys.exit(main())
