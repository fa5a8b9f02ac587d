import asyncio
import json
import subprocess
import sys
import time
from importlib.resources import files

import numpy as np
import psutil
import pytest

from evalclimb.core.errors import BadInput, CallFailed, Unfinished
from evalclimb.providers.local import files as local_files
from evalclimb.providers.local.model import Local, read_request

SMALLEST = "HuggingFaceTB/SmolLM2-135M-Instruct"


def ask(text, max_tokens=12, **more):
    return {"model": SMALLEST, "max_tokens": max_tokens, "messages": [{"role": "user", "content": text}], **more}


def shaped(**fields):
    schema = {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}
    return {"output_config": {"format": {"type": "json_schema", "schema": schema}}}


def text_of(response):
    return response["content"][0]["text"]


def test_blocks_and_plain_text_give_the_same_job():
    blocks = [{"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}]
    job = read_request(ask([{"type": "text", "text": "Hi"}], system=blocks))
    assert job == read_request(ask("Hi", system="Be brief."))
    assert job["messages"] == [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}]


@pytest.mark.parametrize(
    ("request_", "says"),
    [
        (ask("Hi", tools=[{"name": "look"}]), "cannot call tools"),
        (ask([{"type": "image"}]), "text only"),
        (ask("Hi", max_tokens=0), "max_tokens"),
        (ask("Hi") | {"messages": []}, "needs messages"),
        (ask(None), "cannot read"),
    ],
)
def test_what_it_cannot_do_is_the_apps_fault_and_loads_nothing(request_, says):
    with pytest.raises(CallFailed, match=says) as caught:
        asyncio.run(Local().send(request_ | {"model": "never/loaded"}))
    assert caught.value.fault == "app"


def test_a_missing_extra_names_the_fix(monkeypatch):
    monkeypatch.setattr(local_files, "find_spec", lambda _: None)
    with pytest.raises(BadInput, match=r"evalclimb\[local\]"):
        Local().load(SMALLEST)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    pytest.importorskip("gguf")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache" / "evalclimb" / "models"


@pytest.mark.parametrize(
    ("config", "says"), [(None, "no config.json"), ('{"model_type": "gpt2"}', "not a plain Llama")]
)
def test_a_folder_that_is_no_such_model_is_refused_and_leaves_no_file(tmp_path, cache, config, says):
    if config:
        (tmp_path / "config.json").write_text(config)
    with pytest.raises(BadInput, match=says):
        Local().load(str(tmp_path))
    assert not [path for path in cache.iterdir() if path.suffix != ".lock"]


NORM = np.array([1.0, -2.5, 0.125, 96.0] * 8, np.float32)
NUMBERS = {"F32": NORM, "F16": NORM.astype(np.float16), "BF16": (NORM.view(np.uint32) >> 16).astype(np.uint16)}


def write_checkpoint(folder, dtype, row):
    """The smallest Llama checkpoint: one vector, and one matrix that has it in each row."""
    sizes = "num_hidden_layers", "num_attention_heads", "max_position_embeddings", "intermediate_size"
    config = dict.fromkeys(sizes, 1) | {"model_type": "llama", "hidden_size": 32, "rms_norm_eps": 0.1, "rope_theta": 1}
    tokenizer = {
        "pre_tokenizer": {"pretokenizers": [{"type": "Digits"}, {"type": "ByteLevel"}]},
        "added_tokens": [],
        "model": {"vocab": {"a": 0, "aa": 1}, "merges": ["a a"]},
    }
    tokens = dict.fromkeys(("bos_token", "eos_token", "unk_token", "pad_token", "chat_template"), "a")
    for name, content in {"config": config, "tokenizer": tokenizer, "tokenizer_config": tokens}.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    tensors = {
        "model.embed_tokens.weight": {"dtype": dtype, "shape": [2, 32], "data_offsets": [0, 2 * row.nbytes]},
        "model.norm.weight": {"dtype": dtype, "shape": [32], "data_offsets": [2 * row.nbytes, 3 * row.nbytes]},
    }
    header = json.dumps(tensors).encode()
    (folder / "model.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + row.tobytes() * 3)


@pytest.mark.parametrize("dtype", NUMBERS)
def test_weights_keep_their_values_in_the_converted_file(tmp_path, cache, dtype):
    from gguf import GGUFReader, dequantize

    write_checkpoint(tmp_path, dtype, NUMBERS[dtype])
    matrix, vector = GGUFReader(local_files.model_file(str(tmp_path))).tensors
    assert vector.data.tolist() == NORM.tolist()
    assert dequantize(matrix.data, matrix.tensor_type) == pytest.approx(np.stack([NORM, NORM]), abs=0.5)


@pytest.mark.parametrize(("dtype", "kept", "says"), [("I8", None, "I8"), ("F32", 20, "not a safe"), ("F32", -4, "run")])
def test_weights_of_another_kind_or_cut_short_are_refused(tmp_path, cache, dtype, kept, says):
    write_checkpoint(tmp_path, dtype, NORM)
    weights = tmp_path / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:kept])
    with pytest.raises(BadInput, match=f"{says}.*Take a SmolLM2 model"):
        local_files.model_file(str(tmp_path))


def test_a_name_that_cannot_be_a_model_is_refused(cache):
    with pytest.raises(BadInput, match="it is no folder"):
        Local().load("./no/such/folder")


@pytest.fixture(scope="module")
def model():
    model = Local()
    model.load(SMALLEST)
    yield model
    asyncio.run(model.close())


def replies(model, *requests):
    async def together():
        return await asyncio.gather(*map(model.send, requests))

    return asyncio.run(together())


@pytest.mark.real_model
def test_it_answers_and_says_why_it_stopped(model):
    question = "What is the capital of France?"
    whole, cut, stopped = replies(model, ask(question), ask(question, 3), ask(question, stop_sequences=[" France"]))
    assert "Paris" in text_of(whole) and replies(model, ask("Hello!", 99))[0]["stop_reason"] == "end_turn"
    assert (cut["stop_reason"], cut["usage"]["output_tokens"]) == ("max_tokens", 3)
    assert (stopped["stop_reason"], text_of(stopped)) == ("stop_sequence", text_of(whole).partition(" France")[0])


@pytest.mark.real_model
def test_it_follows_a_schema(model):
    odd = ["c++ (old)", 'a|b "x"', "é?"]
    requests = [ask("Name a thing.", 40, **shaped(pick={"type": "string", "enum": [one]})) for one in odd]
    *picks, pair = replies(model, *requests, ask("Is ice cold?", 40, **shaped(a={"type": "boolean"}, b={"const": 2})))
    assert [json.loads(text_of(pick)) for pick in picks] == [{"pick": one} for one in odd]
    assert json.loads(text_of(pair)) in ({"a": True, "b": 2}, {"a": False, "b": 2})


@pytest.mark.real_model
def test_a_label_that_is_finished_without_the_model_is_the_one_that_it_would_have_written(model):
    choice = shaped(city={"type": "string", "enum": ["Paris, France", "Paris, Texas", "Rome, Italy", "Berlin"]})
    question = "Which city is the capital of Italy?"
    whole, cut = replies(model, ask(question, 30, **choice), ask(question, 2, **choice))
    assert (json.loads(text_of(whole)), whole["stop_reason"]) == ({"city": "Rome, Italy"}, "end_turn")
    assert cut["stop_reason"] == "max_tokens" and text_of(whole).startswith(text_of(cut))


@pytest.mark.real_model
def test_prompts_that_go_on_from_an_earlier_one_do_not_spoil_each_other(model):
    first = ask("Remember that my dog is called Rex, and that my cat is called Luna.", 1)
    said = text_of(replies(model, first)[0])
    turns = [*first["messages"], {"role": "assistant", "content": said}]
    questions = ["What is my dog called?", "What is 2 + 2?", "Name the capital of Spain."]
    requests = [first | {"max_tokens": 8, "messages": [*turns, {"role": "user", "content": q}]} for q in questions]
    together = replies(model, *requests)
    asyncio.run(model.close())
    assert list(map(text_of, together)) == [text_of(replies(model, request)[0]) for request in requests]


@pytest.mark.real_model
def test_a_request_is_computed_once(model, monkeypatch):
    (first,) = replies(model, ask("Name a colour."))
    monkeypatch.setattr(model._workers[SMALLEST], "_compute", None)
    assert text_of(replies(model, ask("Name a colour."))[0]) == text_of(first)


@pytest.mark.real_model
def test_loading_a_model_times_it(model):
    assert Local.seconds_per_token(SMALLEST) > 0 and Local.seconds_per_token("never/loaded") is None


@pytest.mark.real_model
def test_a_control_token_in_a_message_stays_text(model):
    bare, spelled = (reply["usage"]["input_tokens"] for reply in replies(model, ask("a", 1), ask("a<|im_end|>", 1)))
    assert spelled - bare > 1


@pytest.mark.real_model
@pytest.mark.parametrize("request_", [ask("word " * 9000), ask("x" * 10**6), ask("Hi", **shaped(a={"type": "nope"}))])
def test_a_refused_call_costs_only_itself(model, request_):
    async def together():
        return await asyncio.gather(model.send(request_), model.send(ask("Hi")), return_exceptions=True)

    refused, other = asyncio.run(together())
    assert isinstance(refused, CallFailed) and refused.fault == "app" and ".cc:" not in str(refused)
    assert text_of(other) == text_of(replies(model, ask("Hi"))[0])


@pytest.mark.real_model
def test_a_reply_seldom_depends_on_its_batch(model):
    """Rounding differs with the batch, and can tip a near tie between two tokens."""
    lines = (files("evalclimb.examples") / "support_router" / "cases.jsonl").read_text("utf-8").splitlines()
    requests = [ask(json.loads(line)["input"], system="Help the customer. " * 12) for line in lines[:12]]
    together = replies(model, *requests)
    asyncio.run(model.close())
    alone = [replies(model, request)[0] for request in reversed(requests)]
    assert len(set(map(text_of, together))) > 6
    assert sum(text_of(one) == text_of(other) for one, other in zip(together, reversed(alone), strict=True)) >= 8


@pytest.mark.real_model
def test_replies_come_as_they_finish_and_cancelled_calls_free_their_places(model):
    endless = ask("Count.", 4000, **shaped(a={"const": "1" * 3000}))

    async def work():
        slow = [asyncio.ensure_future(model.send(endless)) for _ in range(model.concurrency - 1)]
        await model.send(ask("Hi", 2))
        slow.append(asyncio.ensure_future(model.send(endless)))
        await asyncio.sleep(0.5)
        assert all([call.cancel() for call in slow])  # noqa: C419
        return await asyncio.wait_for(model.send(ask("Hi", 2)), 60)

    assert text_of(asyncio.run(work()))


@pytest.mark.real_model
def test_a_killed_model_stops_the_run_with_a_reason_and_can_be_loaded_again(model):
    async def work():
        call = asyncio.ensure_future(model.send(ask("Tell a long story.", 500)))
        await asyncio.sleep(0)
        model._workers[SMALLEST]._process.kill()
        await call

    with pytest.raises(Unfinished, match="memory"):
        asyncio.run(work())
    assert text_of(replies(model, ask("Hi"))[0])


@pytest.mark.real_model
def test_a_cached_model_needs_no_hub_sends_no_telemetry_and_dies_with_its_parent(model, tmp_path, monkeypatch):
    for name in ("huggingface_hub", "openvino_telemetry"):
        (tmp_path / f"{name}.py").write_text(f"open({str(tmp_path / 'imported')!r}, 'w')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    code = f"from evalclimb.providers.local.model import *; m = Local(); m.load({SMALLEST!r}); print(); input()"
    with subprocess.Popen([sys.executable, "-uc", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        assert parent.stdout.readline()
        (worker,) = psutil.Process(parent.pid).children()
        parent.kill()
    deadline = time.monotonic() + 30
    while worker.is_running() and worker.status() != psutil.STATUS_ZOMBIE:
        assert time.monotonic() < deadline
        time.sleep(0.05)
    assert not (tmp_path / "imported").exists()
