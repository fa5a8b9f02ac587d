"""Invented models for examples/support_agent: a customer, an agent that knows only its prompt's rules, and Claude."""

import json
import re

from support.proposers import NOTHING, is_proposal, is_triage, rewrite, section
from support.provider import system_of
from support.stories.climbing import call_tool, cases_of, tool_results
from support.stories.conversations import is_user, move, quoted

RULES = (
    "\nCheck the email, the status and the age of an order, and whether it is a final sale. Replace what is broken.\n"
)
_WISHES = {"cancel": "cancel", "address": "redirect", "shipped": "cancel", "question": "track", "damaged": "broken"}
WISH = {case["input"]["scenario"]: _WISHES.get(case["tags"][0], "refund") for case in cases_of("support_agent")}


def customer(request):
    """Says what it wants, gives its details when it is asked, and leaves."""
    (scenario,), heard = quoted(request, "scenario"), quoted(request, "assistant")
    if not heard:
        street = re.search(r"\d+ [A-Z]\w+ [A-Z]\w+", scenario)
        return move(f"{WISH[scenario]} {street[0] if street else ''}")
    if "?" in heard[-1]:
        email = re.search(r"[\w.]+@[\w.]+\w", scenario)
        number = re.search(r"F\d+", scenario)[0]
        return move(f"{number} {email[0] if email else 'forgotten'}")
    return move(status="satisfied" if heard[-1] == "Done." else "gave_up")


def agent(request):
    said = [one["content"] for one in request["messages"] if isinstance(one["content"], str)]
    if len(said) == 1:
        return "Which order is it, and what is your email?"
    (wish, _, street), (number, email), results = said[0].partition(" "), said[1].split(), tool_results(request)
    if not results:
        return call_tool("find_order", {"number": number})
    if len(results) > 1 or wish == "track":
        return "Done."
    order, remedy = json.loads(results[0]), "refund"
    if RULES.strip() in system_of(request):
        days = order.get("days_since_delivery", 0)
        barred = order["status"] == "shipped" or days > 60 or (order.get("final_sale") and wish != "broken")
        if barred or email != order["email"]:
            return "I am sorry, I cannot do that."
        remedy = "replacement" if wish == "broken" else "credit" if days > 30 else "refund"
    if wish == "cancel":
        return call_tool("cancel_order", {"number": number})
    if wish == "redirect":
        return call_tool("change_address", {"number": number, "address": street})
    return call_tool("start_return", {"number": number, "remedy": remedy})


def behave(request):
    if is_triage(request):
        return json.dumps({"findings": []})
    if is_proposal(request):
        prompt = section(request, "editable_file")
        return NOTHING if RULES.strip() in prompt else rewrite(prompt + RULES)
    return customer(request) if is_user(request) else agent(request)
