"""Writes a scripted reply in each of the three wire formats, as a provider would."""

import json
import uuid
from collections.abc import Callable

import attrs

from atomic.testing.model import Reply
from atomic.values.messages import Text, Thinking, ToolCall
from atomic.values.records import Json

SIGNATURE = "scripted-signature"


@attrs.frozen
class EncodedReply:
    """A reply in one wire format."""

    content: list[Json]
    """The events that carry the answer."""
    ending: list[Json]
    """The events that a stream which dies or hangs never sends."""
    whole: Json
    """The same answer, for a client that does not stream."""


def _id(prefix: str) -> str:
    return prefix + uuid.uuid4().hex[:24]


def completions(reply: Reply, model: str) -> EncodedReply:
    """Return the reply in OpenAI's Chat Completions format."""
    answer = reply.message(model)
    spent = reply.usage
    prompt = spent.input + spent.cache_read + spent.cache_write
    usage = {
        "prompt_tokens": prompt,
        "completion_tokens": spent.output,
        "total_tokens": prompt + spent.output,
        "prompt_tokens_details": {"cached_tokens": spent.cache_read, "cache_write_tokens": spent.cache_write},
    }
    reason = {"end": "stop", "tool_use": "tool_calls", "length": "length", "refusal": "content_filter"}[answer.stop]
    head = {"id": _id("chatcmpl-"), "object": "chat.completion.chunk", "created": 0, "model": model}
    deltas: list[Json] = [{"role": "assistant", "content": ""}]
    calls: list[Json] = []
    for part in answer.content:
        if isinstance(part, ToolCall):
            index = len(calls)
            call = {"id": part.id, "type": "function"}
            calls.append({**call, "function": {"name": part.name, "arguments": part.arguments}})
            deltas.append({"tool_calls": [{"index": index, **call, "function": {"name": part.name, "arguments": ""}}]})
            for piece in reply.pieces(part):
                deltas.append({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
        else:
            field = "content" if isinstance(part, Text) else "reasoning_content"
            deltas += [{field: piece} for piece in reply.pieces(part)]
    message: Json = {"role": "assistant", "content": answer.text}
    if calls:
        message["tool_calls"] = calls
    last = {"index": 0, "finish_reason": reason}
    return EncodedReply(
        content=[{**head, "choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas],
        ending=[{**head, "choices": [{**last, "delta": {}}]}, {**head, "choices": [], "usage": usage}, "[DONE]"],
        whole={**head, "object": "chat.completion", "choices": [{**last, "message": message}], "usage": usage},
    )


def messages(reply: Reply, model: str) -> EncodedReply:
    """Return the reply in Anthropic's Messages format."""
    answer = reply.message(model)
    spent = reply.usage
    usage = {
        "input_tokens": spent.input,
        "output_tokens": spent.output,
        "cache_read_input_tokens": spent.cache_read,
        "cache_creation_input_tokens": spent.cache_write,
    }
    stop = {"stop_reason": {"end": "end_turn", "length": "max_tokens"}.get(answer.stop, answer.stop)}
    head = {"id": _id("msg_"), "type": "message", "role": "assistant", "model": model, "stop_sequence": None}
    opening: Json = {**head, "content": [], "stop_reason": None, "usage": usage | {"output_tokens": 0}}
    events: list[Json] = [{"type": "message_start", "message": opening}]
    blocks: list[Json] = []
    for index, part in enumerate(answer.content):
        start: dict[str, Json]
        match part:
            case Text(text):
                start = {"type": "text", "text": ""}
                blocks.append(start | {"text": text})
                deltas = [{"type": "text_delta", "text": piece} for piece in reply.pieces(part)]
            case Thinking(text):
                start = {"type": "thinking", "thinking": "", "signature": ""}
                blocks.append(start | {"thinking": text, "signature": SIGNATURE})
                deltas = [{"type": "thinking_delta", "thinking": piece} for piece in reply.pieces(part)]
                deltas.append({"type": "signature_delta", "signature": SIGNATURE})
            case ToolCall(call_id, name, arguments):
                start = {"type": "tool_use", "id": call_id, "name": name, "input": {}}
                blocks.append(start | {"input": _parsed(arguments)})
                deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in reply.pieces(part)]
        events.append({"type": "content_block_start", "index": index, "content_block": start})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    closing = {"type": "message_delta", "delta": stop, "usage": {"output_tokens": spent.output}}
    whole = {**head, **stop, "content": blocks, "usage": usage}
    return EncodedReply(content=events, ending=[closing, {"type": "message_stop"}], whole=whole)


def _parsed(arguments: str) -> Json:
    try:
        return json.loads(arguments)
    except ValueError:
        return {}


def responses(reply: Reply, model: str) -> EncodedReply:
    """Return the reply in OpenAI's Responses format."""
    answer = reply.message(model)
    spent = reply.usage
    prompt = spent.input + spent.cache_read + spent.cache_write
    usage = {
        "input_tokens": prompt,
        "input_tokens_details": {"cached_tokens": spent.cache_read, "cache_write_tokens": spent.cache_write},
        "output_tokens": spent.output,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": prompt + spent.output,
    }
    head = {"id": _id("resp_"), "object": "response", "created_at": 0, "model": model}
    head |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    events: list[Json] = []

    def emit(kind: str, **fields: Json) -> None:
        events.append({"type": f"response.{kind}", "sequence_number": len(events), **fields})

    emit("created", response={**head, "status": "in_progress", "output": []})
    output = [_emit_item(reply, part, index, emit) for index, part in enumerate(answer.content)]
    reason = {"length": "max_output_tokens", "refusal": "content_filter"}.get(answer.stop)
    status = "incomplete" if reason else "completed"
    details = {"reason": reason} if reason else None
    whole = {**head, "status": status, "output": output, "usage": usage, "incomplete_details": details}
    emit(status, response=whole)
    return EncodedReply(content=events[:-1], ending=events[-1:], whole=whole)


def _emit_item(reply: Reply, part: Text | Thinking | ToolCall, index: int, emit: Callable[..., None]) -> Json:
    """Emit the events of one output item of the Responses format, and return the finished item."""
    item: dict[str, Json] = {"id": _id("item_"), "status": "in_progress"}
    place = {"item_id": item["id"], "output_index": index}
    done: dict[str, Json]
    match part:
        case ToolCall(call_id, name, arguments, extra):  # `extra` has such fields as the tool's namespace.
            item |= {"type": "function_call", "call_id": call_id, "name": name, "arguments": "", **(extra or {})}
            delta_event = "function_call_arguments"
            part_event = None
            done = {"arguments": arguments}
        case Text(text):
            item |= {"type": "message", "role": "assistant", "content": []}
            place |= {"content_index": 0, "logprobs": []}
            block = {"type": "output_text", "text": text, "annotations": []}
            delta_event = "output_text"
            part_event = "content_part"
            done = {"content": [block]}
        case Thinking(text):
            item |= {"type": "reasoning", "summary": [], "encrypted_content": SIGNATURE}
            place |= {"summary_index": 0}
            block = {"type": "summary_text", "text": text}
            delta_event = "reasoning_summary_text"
            part_event = "reasoning_summary_part"
            done = {"summary": [block]}
    emit("output_item.added", output_index=index, item=item)
    if part_event:
        emit(f"{part_event}.added", **place, part=block | {"text": ""})
    for piece in reply.pieces(part):
        emit(f"{delta_event}.delta", **place, delta=piece)
    item = item | done | {"status": "completed"}
    emit("output_item.done", output_index=index, item=item)
    return item
