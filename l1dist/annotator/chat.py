"""An annotator behind a server that speaks OpenAI's chat protocol. It gets one row a request."""

import os
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlsplit

from l1dist.annotator import prompts
from l1dist.annotator.questions import Question, Reply
from l1dist.annotator.replies import ReplyReader
from l1dist.errors import InputError, L1DistError, SettingsError, TemporaryError, brief
from l1dist.labels.given import ClassTable
from l1dist.store import files

KEY = "OPENAI_API_KEY"
# The client waits so many seconds for a reply. It tries so many more times after a timeout, a
# broken connection, or the status 408, 409, 429 or 5xx, and heeds the server's `Retry-After`.
TIMEOUT = 60.0
RETRIES = 4
# With these statuses a server refuses one request: for its options, or for its text.
_REFUSALS = (400, 413, 422)


class _RefusedError(Exception):
    """The server would not take one request. The argument is its reason."""


class ChatAnnotator:
    """An `Annotator`. Making one contacts nobody."""

    rows_per_call = 1
    calls_at_once = 8

    def __init__(
        self, url: str, model: str, table: ClassTable, reader: ReplyReader, *, multi_label: bool
    ) -> None:
        self.name = model
        self._url = files.redact(url)
        self._key = os.environ.get(KEY, "").strip()
        self._client = _make_client(url, self._key)
        self._reader = reader
        self._instructions = prompts.instructions(table, multi_label=multi_label)
        # Some servers refuse a closed list, and some models a temperature. Requests try these
        # options in turn, until one request has shown which of them the server takes.
        closed = {"response_format": prompts.closed_list(table, multi_label=multi_label)}
        steady = {"temperature": 0}
        self._options: list[dict[str, Any]] = [closed | steady, closed, steady, {}]

    def ask(self, questions: Sequence[Question]) -> list[Reply]:
        return [self._reply(question.text or "") for question in questions]

    def close(self) -> None:
        self._client.close()

    def _reply(self, text: str) -> Reply:
        """Return the reply for a text. If the server refuses just this text, that is no answer."""
        if not text.strip():
            return Reply("", None)
        reason = ""
        for options in self._options:
            try:
                message = self._complete(text, options)
            except _RefusedError as refusal:
                reason = str(refusal)
                continue
            self._options = [options]
            return Reply(self._without_key(message), self._reader.of_message(message))
        return Reply(reason, None)

    def _complete(self, text: str, options: dict[str, Any]) -> str:
        """Return the model's message, after any retries by the client."""
        import openai

        messages = [
            {"role": "system", "content": self._instructions},
            {"role": "user", "content": prompts.user_message(text)},
        ]
        try:
            response = self._client.chat.completions.with_raw_response.create(
                model=self.name, messages=messages, **options
            )
        except openai.APITimeoutError:
            raise self._outage(f"gave no reply within {TIMEOUT:g} s") from None
        except openai.APIConnectionError:
            raise self._outage("cannot be reached") from None
        except openai.APIStatusError as error:
            raise self._error_for(error) from None
        return _message_in(response.http_response)

    def _error_for(self, error: Any) -> L1DistError | _RefusedError:
        """Return the error to raise for a response whose status is no success."""
        status = error.status_code
        body = error.body
        if isinstance(body, dict):
            body = body.get("message", body)
        reason = brief(self._without_key(f"status {status}: {body}"))
        server = f"the annotator at {self._url}"
        if status in (401, 403):  # its reason is left out, as that may quote a part of the key
            state = "the key in" if self._key else "a request without"
            return InputError(
                f"{server} refused {state} {KEY} (status {status}); set that variable to a key "
                f"that may use the model {self.name!r}"
            )
        if status == 402 or error.code == "insufficient_quota":
            return InputError(f"{server} has no credit left for this key ({reason}); add some")
        if status in (408, 409, 429) or status >= 500:
            return self._outage(f"is unavailable ({reason})")
        if status < 400:
            return InputError(
                f"{server} redirects to another address, to which no text is sent; give that "
                "address as --annotator if you trust it"
            )
        is_about_model = error.param == "model" or error.code == "model_not_found"
        if status in _REFUSALS and not is_about_model:
            return _RefusedError(reason)
        return InputError(
            f"{server} does not serve the model {self.name!r} ({reason}); check --annotator-model, "
            "and the URL, which usually ends in /v1"
        )

    def _outage(self, what: str) -> TemporaryError:
        return TemporaryError(
            f"the annotator at {self._url} {what}; run the same command again once it is back, "
            "which keeps the replies so far"
        )

    def _without_key(self, text: str) -> str:
        """Return what a server has said, which might repeat the key."""
        return text.replace(self._key, "***") if self._key else text


def _make_client(url: str, key: str) -> Any:
    """Return a client that sends texts to `url`, and to no other address."""
    try:
        import openai
    except ImportError:
        raise InputError(
            "an annotator at a URL needs the package openai; install l1dist's llm extra"
        ) from None
    if not _is_web_address(url):
        raise SettingsError(
            f"annotator = {files.redact(url)!r}: write a URL such as http://127.0.0.1:8000/v1"
        )
    if not (key.isascii() and key.isprintable()):
        raise InputError(f"{KEY} holds characters that no key has; set it again")
    # A proxy from the environment only tunnels HTTPS, but it would read the texts of plain HTTP.
    may_use_proxy = urlsplit(url).scheme == "https"
    return openai.OpenAI(
        base_url=url,
        api_key=key or "none",  # the client wants one, even for a server that does not
        timeout=TIMEOUT,
        max_retries=RETRIES,
        http_client=openai.DefaultHttpxClient(follow_redirects=False, trust_env=may_use_proxy),
    )


def _is_web_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def _message_in(response: Any) -> str:
    """Return the message of a chat completion, or the whole body if it has none."""
    try:
        content = response.json()["choices"][0]["message"]["content"]
    except (ValueError, LookupError, TypeError):
        content = None
    return content if isinstance(content, str) else f"no message in: {response.text}"
