"""Loopback stand-ins for each provider's API, with its published replies, errors and rules.

They run no model. Each reads a request into a `Heard`, and refuses what the provider would.
"""

import itertools
import json
import re
import threading
from dataclasses import dataclass, field
from urllib.parse import unquote

from tests.support.model_server import HttpError, LoopbackServer, Says, in_turn, violation_in

KEY = "test-key-0123456789abcdef"
SIGNATURE = "skip_thought_signature_validator"
PROMPT_TOKENS, REPLY_TOKENS, THOUGHT_TOKENS = 1000, 5, 300
_ID = re.compile(r"[a-zA-Z0-9_-]{1,64}")


class ProviderError(HttpError):
    def __init__(self, status, body, headers=None):
        self.status, self.body, self.headers = status, body, headers or {}


@dataclass
class Heard:
    """`said` has (role, text), ("call", name, arguments) and ("result", name, text), in order."""

    model: str
    limit: int
    said: list
    tools: list
    choice: str | None = None  # "none", "required" or a tool's name.
    schema: dict | None = None
    effort: str | None = None
    n: int = 1
    caches: bool = True  # It asks for caching, where that takes asking.
    body: dict = field(default_factory=dict)


class ProviderMock(LoopbackServer):
    """`script` gives a text or a `Says`, whose `finish` is a key of `FINISHES`."""

    settings = {}

    def __init__(self):
        self.script = in_turn("Hello.")
        self.errors = []  # The names of those to answer the next requests with.
        self.thinks = False  # Every other reply starts with `THOUGHT_TOKENS` of hidden thoughts.
        self.before = lambda: None
        self.raw = None
        self.heard, self.replies, self.paths, self.headers, self.violations = [], [], [], [], []
        self.cache_reads = 0
        self._cache = set()
        self._draws, self._ids = itertools.count(), itertools.count(1)
        self._lock = threading.Lock()
        super().__init__()

    def backend(self, **settings):
        return {"base_url": self.address, "model": "m"} | self.settings | settings

    def require(self, condition, rule):
        if not condition:
            self.violations.append(rule)
            raise self.error(400, rule)

    def answer(self, path, headers, body):
        self.paths.append(path)
        self.headers.append(headers)
        self.before()
        with self._lock:
            if self.errors:
                raise self.error(*self.ERRORS[self.errors.pop(0)])
            heard = self.read(path, body)
            heard.body = body
            self.heard.append(heard)
            prompt = json.dumps(heard.said)
            cached = PROMPT_TOKENS if heard.caches and prompt in self._cache else 0
            if heard.caches and len(prompt) > 4000:
                self._cache.add(prompt)
            self.cache_reads += bool(cached)
            choices = [self._choice(heard) for _ in range(heard.n)]
            reply = self.write(f"id_{next(self._ids)}", choices, cached, heard)
            self.replies.append(reply)
            return self.raw or json.dumps(reply).encode()

    def _choice(self, heard):
        if self.thinks and next(self._draws) % 2 and heard.limit < THOUGHT_TOKENS:
            return Says("", finish="cut")
        says = self.script(heard)
        return Says(says) if isinstance(says, str) else says

    def in_order(self, said):
        """Gives each result its tool's name. Every call needs one, before anything else is said."""
        waiting, named = {}, []
        for kind, *rest in said:
            if kind == "call":
                waiting[rest[0]] = rest[1]
                self.require(isinstance(rest[2], dict), "arguments must be an object")
                named.append((kind, *rest[1:]))
            elif kind == "result":
                self.require(rest[0] in waiting, "a result answers no call")
                named.append((kind, waiting.pop(rest[0]), rest[1]))
            else:
                self.require(not waiting, "a call has no result")
                self.require(rest[0].strip(), "text must not be blank")
                named.append((kind, *rest))
        self.require(not waiting, "a call has no result")
        return named


class OpenAiMock(ProviderMock):
    """A model that does not reason, on both of OpenAI's routes."""

    settings = {"kind": "openai"}
    FINISHES = {"stop": "stop", "cut": "length", "filtered": "content_filter", "refused": "stop"}
    ERRORS = {
        "key": (401, f"Incorrect API key provided: {KEY}.", "invalid_api_key"),
        "model": (404, "The model `m` does not exist.", "model_not_found"),
        "credit": (429, "You exceeded your current quota.", "insufficient_quota"),
        "rate": (429, "Rate limit reached.", "rate_limit_exceeded", {"retry-after-ms": "20"}),
        "busy": (503, "The engine is currently overloaded."),
        "long": (400, "This model's maximum context length is 8 tokens."),
        "redirect": (307, "Moved.", None, {"Location": "/elsewhere"}),
    }
    ROOT, QUERY = "/v1", ""

    def backend(self, **settings):
        return super().backend(**{"base_url": self.address + self.ROOT + self.QUERY} | settings)

    def error(self, status, message, code=None, headers=None):
        error = {"message": message, "type": "invalid_request_error", "param": None, "code": code}
        return ProviderError(status, {"error": error}, headers)

    def read(self, path, body):
        from openai.types.chat.completion_create_params import CompletionCreateParamsBase
        from openai.types.responses.response_create_params import ResponseCreateParamsBase

        is_chat = path == f"{self.ROOT}/chat/completions{self.QUERY}"
        self.require(is_chat or path == f"{self.ROOT}/responses{self.QUERY}", f"no route {path}")
        known = CompletionCreateParamsBase if is_chat else ResponseCreateParamsBase
        self.require(body.keys() <= known.__annotations__.keys(), f"unknown fields in {[*body]}")
        self.require(body.get("tools") or "tool_choice" not in body, "a choice needs tools")
        return self.read_chat(body) if is_chat else self.read_responses(body)

    def read_chat(self, body):
        plain = {name: body[name] for name in ("model", "messages", "tools") if name in body}
        self.require(not violation_in(plain), violation_in(plain))
        said = []
        for message in body["messages"]:
            if message["role"] == "tool":
                said.append(("result", message["tool_call_id"], message["content"]))
            elif (message["content"] or "").strip():
                said.append((message["role"], message["content"]))
            for call in message.get("tool_calls", ()):
                function = call["function"]
                said.append(
                    ("call", call["id"], function["name"], json.loads(function["arguments"]))
                )
        choice = body.get("tool_choice")
        return Heard(
            body["model"],
            body.get("max_tokens") or body["max_completion_tokens"],
            self.in_order(said),
            [tool["function"]["name"] for tool in body.get("tools", ())],
            choice["function"]["name"] if isinstance(choice, dict) else choice,
            body.get("response_format", {}).get("json_schema", {}).get("schema"),
            body.get("reasoning_effort"),
            body.get("n", 1),
        )

    def read_responses(self, body):
        self.require(body["store"] is False, "the provider would keep the conversation")
        self.require(body["max_output_tokens"] >= 16, "max_output_tokens is below its minimum")
        self.require(all("strict" in t for t in body.get("tools", ())), "tools default to strict")
        said = []
        for item in body["input"]:
            if item["type"] == "function_call":
                said.append(("call", item["call_id"], item["name"], json.loads(item["arguments"])))
            elif item["type"] == "function_call_output":
                said.append(("result", item["call_id"], item["output"]))
            elif item["content"].strip():
                said.append((item["role"], item["content"]))
        choice = body.get("tool_choice")
        return Heard(
            body["model"],
            body["max_output_tokens"],
            self.in_order(said),
            [tool["name"] for tool in body.get("tools", ())],
            choice["name"] if isinstance(choice, dict) else choice,
            body.get("text", {}).get("format", {}).get("schema"),
            body.get("reasoning", {}).get("effort"),
        )

    def write(self, name, choices, cached, heard):
        written, thoughts = REPLY_TOKENS * len(choices), {"reasoning_tokens": int(self.thinks)}
        if "input" in heard.body:
            usage = {
                "input_tokens": PROMPT_TOKENS,
                "input_tokens_details": {"cached_tokens": cached, "cache_write_tokens": 0},
                "output_tokens": written,
                "output_tokens_details": thoughts,
                "total_tokens": PROMPT_TOKENS + written,
            }
            about = {"id": name, "object": "response", "created_at": 1, "model": "m"}
            about |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
            return about | self._output(choices[0]) | {"usage": usage}
        return {
            "id": name,
            "object": "chat.completion",
            "created": 1,
            "model": "m",
            "choices": [self._chat_choice(*numbered) for numbered in enumerate(choices)],
            "usage": {
                "prompt_tokens": PROMPT_TOKENS,
                "prompt_tokens_details": {"cached_tokens": cached},
                "completion_tokens": written,
                "completion_tokens_details": thoughts,
                "total_tokens": PROMPT_TOKENS + written,
            },
        }

    def _chat_choice(self, index, says):
        text = "refusal" if says.finish == "refused" else "content"
        message = {"role": "assistant", "content": None} | {text: says.text}
        message["tool_calls"] = [
            {"id": "c", "type": "function", "function": {"name": n, "arguments": json.dumps(a)}}
            for n, a in says.calls
        ] or None
        return {"index": index, "message": message, "finish_reason": self.FINISHES[says.finish]}

    def _output(self, says):
        part = {"type": "output_text", "text": says.text, "annotations": []}
        if says.finish == "refused":
            part = {"type": "refusal", "refusal": says.text}
        done = {"id": "i", "status": "completed"}
        items = [{"type": "reasoning", "id": "rs_1", "summary": []}] * self.thinks
        if says.text:
            items.append(done | {"type": "message", "role": "assistant", "content": [part]})
        for name, arguments in says.calls:
            call = {"call_id": "c", "name": name, "arguments": json.dumps(arguments)}
            items.append(done | {"type": "function_call"} | call)
        if reason := {"cut": "max_output_tokens", "filtered": "content_filter"}.get(says.finish):
            return {
                "output": items,
                "status": "incomplete",
                "incomplete_details": {"reason": reason},
            }
        return {"output": items, "status": "completed"}


class ResponsesMock(OpenAiMock):
    settings = {"kind": "openai", "api": "responses"}


class ReasoningMock(OpenAiMock):
    """Refuses what OpenAI's newer reasoning models do."""

    def read(self, path, body):
        if body.get("logprobs"):
            raise self.error(403, "You are not allowed to request logprobs from this model")
        if "include" in body:
            raise self.error(400, "logprobs are not supported with reasoning models.")
        if "max_tokens" in body:
            instead = "Use 'max_completion_tokens' instead."
            raise self.error(400, f"Unsupported parameter: 'max_tokens'. {instead}")
        if "top_p" in body:
            raise self.error(
                400, "Unsupported parameter: 'top_p' is not supported with this model."
            )
        if body.get("temperature", 1) != 1:
            raise self.error(400, "Unsupported value: 'temperature' does not support 0.")
        if "messages" in body and "tools" in body:
            raise self.error(
                400,
                "Function tools with reasoning_effort are not supported for m in "
                "/v1/chat/completions. To use function tools, use /v1/responses or set "
                "reasoning_effort to 'none'.",
            )
        if self.thinks and body.get("max_completion_tokens", THOUGHT_TOKENS) < THOUGHT_TOKENS:
            reached = "max_tokens or model output limit was reached."
            raise self.error(400, f"Could not finish the message because {reached}")
        return super().read(path, body)


class AzureMock(OpenAiMock):
    ROOT, QUERY = "/openai/deployments/m", "?api-version=2025-04-01-preview"

    def _chat_choice(self, index, says):
        choice = super()._chat_choice(index, says)
        if says.finish == "filtered":
            del choice["message"]
        return choice


class GeminiAsOpenAiMock(OpenAiMock):
    ROOT = "/v1beta/openai"

    def read_chat(self, body):
        if "logprobs" in body:
            raise self.error(400, 'Unknown name "logprobs": Cannot find field.')
        if "n" in body:
            raise self.error(400, "Multiple candidates is not enabled for this model")
        signed = {"google": {"thought_signature": SIGNATURE}}
        firsts = [m["tool_calls"][0] for m in body["messages"] if "tool_calls" in m]
        if any(call.get("extra_content") != signed for call in firsts):
            raise self.error(400, "Function call is missing a thought_signature.")
        return super().read_chat(body)


class AnthropicMock(ProviderMock):
    settings = {"kind": "anthropic"}
    FINISHES = {"stop": "end_turn", "cut": "max_tokens", "refused": "refusal"}
    FINISHES |= {"broken": "pause_turn"}
    ERRORS = {
        "key": (401, "invalid x-api-key", "authentication_error"),
        "model": (404, "model: m", "not_found_error"),
        "credit": (400, "Your credit balance is too low to access the Anthropic API."),
        "rate": (429, "This request would exceed the rate limit.", "rate_limit_error"),
        "busy": (529, "Overloaded", "overloaded_error"),
        "long": (400, "prompt is too long: 9 tokens > 8 maximum"),
        "redirect": (307, "Moved.", "api_error", {"Location": "/elsewhere"}),
    }

    def error(self, status, message, kind="invalid_request_error", headers=None):
        body = {"type": "error", "error": {"type": kind, "message": message}}
        return ProviderError(status, body, headers)

    def read(self, path, body):
        from anthropic.types.message_create_params import MessageCreateParamsBase

        self.require(path == "/v1/messages", f"no route {path}")
        known = MessageCreateParamsBase.__annotations__.keys()
        self.require(body.keys() <= known, f"extra inputs are not permitted: {[*body]}")
        self.require(all(map(str.strip, body.get("stop_sequences", ()))), "a blank stop sequence")
        self.require(body.get("tools") or "tool_choice" not in body, "a choice needs tools")
        said = [("system", block["text"]) for block in body.get("system", ())]
        for message in body["messages"]:
            self.require(message["content"], "a message is empty")
            for block in message["content"]:
                if block["type"] == "tool_use":
                    self.require(_ID.fullmatch(block["id"]), "a malformed id")
                    said.append(("call", block["id"], block["name"], block["input"]))
                elif block["type"] == "tool_result":
                    self.require(message["role"] == "user", "results are the user's")
                    said.append(("result", block["tool_use_id"], block.get("content", "")))
                else:
                    said.append((message["role"], block["text"]))
        choice, output = body.get("tool_choice", {}), body.get("output_config", {})
        return Heard(
            body["model"],
            body["max_tokens"],
            self.in_order(said),
            [tool["name"] for tool in body.get("tools", ()) if tool["input_schema"]["type"]],
            choice.get("name") or {"any": "required", "none": "none"}.get(choice.get("type")),
            output.get("format", {}).get("schema"),
            output.get("effort"),
            caches="cache_control" in json.dumps(body),
        )

    def write(self, name, choices, cached, heard):
        [says] = choices
        blocks = [{"type": "thinking", "thinking": "", "signature": "c2ln"}] * self.thinks
        blocks += [{"type": "text", "text": says.text}] * bool(says.text)
        call = {"type": "tool_use", "id": "toolu_1", "caller": {"type": "direct"}}
        blocks += [call | {"name": n, "input": a} for n, a in says.calls]
        written = PROMPT_TOKENS - cached if heard.caches else 0
        return {
            "id": name,
            "type": "message",
            "role": "assistant",
            "model": "m",
            "content": blocks,
            "stop_reason": "tool_use" if says.calls else self.FINISHES[says.finish],
            "usage": {
                "input_tokens": PROMPT_TOKENS - cached - written,
                "cache_creation_input_tokens": written,
                "cache_read_input_tokens": cached,
                "output_tokens": REPLY_TOKENS,
            },
        }


_QUOTA = "You exceeded your current quota, please check your plan and billing details."


def _quota(period, delay):
    violation = {"quotaId": f"GenerateRequests{period}PerProjectPerModel-FreeTier"}
    return [
        {"@type": "type.googleapis.com/google.rpc.QuotaFailure", "violations": [violation]},
        {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": delay},
    ]


class GeminiMock(ProviderMock):
    settings = {"kind": "gemini"}
    FINISHES = {"stop": "STOP", "cut": "MAX_TOKENS", "filtered": "SAFETY"}
    FINISHES |= {"broken": "MALFORMED_FUNCTION_CALL"}
    ERRORS = {
        "key": (400, "API key not valid. Please pass a valid API key."),
        "model": (404, "models/m is not found for API version v1.", "NOT_FOUND"),
        "credit": (429, _QUOTA, "RESOURCE_EXHAUSTED", _quota("PerDay", "40s")),
        "rate": (429, _QUOTA, "RESOURCE_EXHAUSTED", _quota("PerMinute", "0.02s")),
        "slow": (429, f"{_QUOTA} Please retry in 117.3s.", "RESOURCE_EXHAUSTED"),
        "busy": (503, "The model is overloaded. Please try again later.", "UNAVAILABLE"),
        "long": (400, "The input token count (9) exceeds the maximum number of tokens allowed."),
        "redirect": (307, "Moved.", "UNKNOWN", [], {"Location": "/elsewhere"}),
    }
    gives_logprobs = False

    def error(self, status, message, kind="INVALID_ARGUMENT", details=(), headers=None):
        error = {"code": status, "message": message, "status": kind, "details": details}
        return ProviderError(status, {"error": error}, headers)

    def read(self, path, body):
        route = re.fullmatch(r"/v1(?:beta)?/models/(.+):generateContent", path)
        self.require(route, f"no route {path}")
        config = body["generationConfig"]
        if config.get("responseLogprobs") and not self.gives_logprobs:
            raise self.error(400, "Logprobs is not enabled for this model")
        self.require(config.get("candidateCount", 1) <= 8, "candidateCount must be at most 8")
        said = [("system", p["text"]) for p in body.get("systemInstruction", {}).get("parts", ())]
        for content in body["contents"]:
            said += self._read_content(content["role"], content["parts"])
        choice = body.get("toolConfig", {}).get("functionCallingConfig", {})
        mode = {"ANY": "required", "NONE": "none"}.get(choice.get("mode"))
        thinking = config.get("thinkingConfig", {})
        level = thinking.get("thinkingLevel") or thinking.get("thinking_level")
        return Heard(
            route[1],
            config["maxOutputTokens"],
            self.in_order(said),
            [f["name"] for tool in body.get("tools", ()) for f in tool["functionDeclarations"]],
            choice.get("allowedFunctionNames", [mode])[0],
            config.get("responseJsonSchema"),
            level and level.lower(),
            config.get("candidateCount", 1),
        )

    def _read_content(self, role, parts):
        self.require(role in ("user", "model") and parts, "a malformed content")
        calls = [part for part in parts if "functionCall" in part]
        self.require(not calls or calls[0].get("thoughtSignature") == SIGNATURE, "unsigned")
        for part in parts:
            if call := part.get("functionCall"):
                yield "call", (call["id"], call["name"]), call["name"], call["args"]
            elif result := part.get("functionResponse"):
                value = result["response"]
                text = value.get("output", value.get("error", json.dumps(value)))
                yield "result", (result["id"], result["name"]), text
            else:
                yield role.replace("model", "assistant"), part["text"]

    def write(self, name, choices, cached, heard):
        written = REPLY_TOKENS * len(choices)
        usage = {"promptTokenCount": PROMPT_TOKENS, "candidatesTokenCount": written}
        usage |= {"cachedContentTokenCount": cached, "thoughtsTokenCount": int(self.thinks)}
        return {
            "responseId": name,
            "candidates": [self._candidate(says) for says in choices],
            "usageMetadata": usage | {"totalTokenCount": PROMPT_TOKENS + written + self.thinks},
        }

    def _candidate(self, says):
        parts = [{"text": "Hm.", "thought": True}] * self.thinks
        parts += [{"text": says.text}] * bool(says.text)
        parts += [{"functionCall": {"name": n, "args": a}} for n, a in says.calls]
        candidate = {"finishReason": self.FINISHES[says.finish]}
        if says.top:
            candidate["logprobsResult"] = {
                "chosenCandidates": [{"token": t, "logProbability": top[t]} for t, top in says.top],
                "topCandidates": [
                    {"candidates": [{"token": t, "logProbability": p} for t, p in top.items()]}
                    for _, top in says.top
                ],
            }
        return candidate | ({"content": {"role": "model", "parts": parts}} if parts else {})


class BedrockMock(ProviderMock):
    """boto3 checks each request against AWS's own description of the API before it sends it."""

    settings = {"kind": "bedrock", "region": "eu-west-1"}
    FINISHES = {"stop": "end_turn", "cut": "max_tokens", "filtered": "guardrail_intervened"}
    FINISHES |= {"broken": "malformed_tool_use"}
    ERRORS = {
        "key": (403, "The security token is invalid.", "UnrecognizedClientException"),
        "model": (400, "The provided model identifier is invalid."),
        "rate": (429, "Too many tokens, please wait before trying again.", "ThrottlingException"),
        "busy": (503, "Bedrock is unable to process your request.", "ServiceUnavailableException"),
        "long": (400, "Input is too long for requested model."),
        "redirect": (307, "Moved.", "Redirect", {"Location": "/elsewhere"}),
    }
    can_cache = True

    def error(self, status, message, kind="ValidationException", headers=None):
        headers = {"x-amzn-ErrorType": kind} | (headers or {})
        return ProviderError(status, {"message": message}, headers)

    def read(self, path, body):
        route = re.fullmatch(r"/model/([^/]+)/converse", path)
        self.require(route, f"no route {path}")
        config, caches = body["inferenceConfig"], "cachePoint" in json.dumps(body)
        if {"temperature", "topP"} <= config.keys():
            raise self.error(400, "`temperature` and `top_p` cannot both be specified.")
        if caches and not self.can_cache:
            refusal = (
                "You invoked an unsupported model or your request did not allow prompt caching"
            )
            raise self.error(403, refusal, "AccessDeniedException")
        roles = [message["role"] for message in body["messages"]]
        self.require(roles == (["user", "assistant"] * len(roles))[: len(roles)], "roles alternate")
        said = [("system", block["text"]) for block in body.get("system", ()) if "text" in block]
        for message in body["messages"]:
            said += self._read_blocks(message["role"], message["content"], body)
        tools, output = body.get("toolConfig", {}), body.get("outputConfig", {})
        choice = tools.get("toolChoice", {})
        schema = output.get("textFormat", {}).get("structure", {}).get("jsonSchema")
        return Heard(
            unquote(route[1]),
            config["maxTokens"],
            self.in_order(said),
            [tool["toolSpec"]["name"] for tool in tools.get("tools", ())],
            "required" if "any" in choice else choice.get("tool", {}).get("name"),
            schema and json.loads(schema["schema"]),
            output.get("effort"),
            caches=caches,
        )

    def _read_blocks(self, role, blocks, body):
        for block in blocks:
            if call := block.get("toolUse"):
                self.require("toolConfig" in body, "The toolConfig field must be defined")
                self.require(_ID.fullmatch(call["toolUseId"]), "a malformed id")
                yield "call", call["toolUseId"], call["name"], call["input"]
            elif result := block.get("toolResult"):
                self.require(result["content"][0]["text"], "text must not be blank")
                yield "result", result["toolUseId"], result["content"][0]["text"]
            elif "cachePoint" not in block:
                yield role, block["text"]

    def write(self, name, choices, cached, heard):
        [says] = choices
        blocks = [{"reasoningContent": {"reasoningText": {"text": "Hm."}}}] * self.thinks
        blocks += [{"text": says.text}] * bool(says.text)
        blocks += [{"toolUse": {"toolUseId": "t", "name": n, "input": a}} for n, a in says.calls]
        written = PROMPT_TOKENS - cached if heard.caches else 0
        return {
            "output": {"message": {"role": "assistant", "content": blocks}},
            "stopReason": "tool_use" if says.calls else self.FINISHES[says.finish],
            "usage": {
                "inputTokens": PROMPT_TOKENS - cached - written,
                "cacheReadInputTokens": cached,
                "cacheWriteInputTokens": written,
                "outputTokens": REPLY_TOKENS,
                "totalTokens": PROMPT_TOKENS + REPLY_TOKENS,
            },
            "metrics": {"latencyMs": 1},
        }


MOCKS = {
    "openai": OpenAiMock,
    "openai-responses": ResponsesMock,
    "openai-reasoning": ReasoningMock,
    "azure": AzureMock,
    "gemini-as-openai": GeminiAsOpenAiMock,
    "anthropic": AnthropicMock,
    "gemini": GeminiMock,
    "bedrock": BedrockMock,
}
