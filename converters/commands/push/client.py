"""Every request of a push, through huggingface_hub, and what each refusal means for the user."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from http import HTTPStatus
from importlib import import_module
from pathlib import Path
from typing import Any

from converters.commands.push.redaction import Redactor, relaying
from converters.errors import ConversionError, OutputError, UsageError
from converters.planning import hub
from converters.support import limits, plugins
from converters.support.reporting import Reporter
from converters.support.text import size_text, some

_LOG_IN = "Run `hf auth login`, or set HF_TOKEN, with a token that may write."
_NOT_COMMITTED = "Nothing was committed. Push again: large files that arrived are not sent twice."
_MAYBE_COMMITTED = "The commit was made either whole or not at all. Push again to be sure of it."
_COMMIT_MESSAGE = "Upload an export with ckpt-convert"
_ANSWER_SECONDS = 60
_LARGE_FILE_BYTES = 10_000_000
_LONGEST_REASON = 400


@dataclass(frozen=True)
class Repository:
    """A model's repository at one moment."""

    id: str
    exists: bool
    is_private: bool | None = None
    # The latest commit of its main branch.
    head: str | None = None


@contextmanager
def connected(reporter: Reporter, is_quiet: bool) -> Iterator["Client"]:
    """Gives a client with the user's login. Meanwhile the library speaks only through the reporter."""
    library = plugins.require("huggingface_hub", "hub", "push")
    shows_bars = not is_quiet and sys.stderr is not None and sys.stderr.isatty()
    client = Client(library, reporter)
    with relaying(client.say), hub.progress_bars(shows_bars):
        client.log_in()
        yield client


class Client:
    def __init__(self, library: Any, reporter: Reporter) -> None:
        self._library = library
        self._utilities = import_module("huggingface_hub.utils")
        self._reporter = reporter
        self._api = library.HfApi()
        self._redact = Redactor(None, self._api.endpoint)

    def say(self, text: str) -> None:
        self._reporter.notice(self._redact(text))

    def url_of(self, repository: Repository) -> str:
        return f"{self._redact(self._api.endpoint)}/{repository.id}"

    def log_in(self) -> None:
        with self._explaining("read the login", _LOG_IN):
            token = self._library.get_token()
        if not token:
            raise OutputError(f"You are not logged in to the Hub. {_LOG_IN}")
        self._api.token = token
        self._redact = Redactor(token, self._api.endpoint)

    def find(self, repo_id: str) -> Repository:
        """The repository of this name, which need not exist. A name without an owner is the user's own."""
        self._require_valid(repo_id)
        if "/" not in repo_id:
            return self._look(f"{self._writing_user()}/{repo_id}")
        repository = self._look(repo_id)
        if not repository.exists:
            # To a bad token, too, the Hub answers that there is no such repository.
            self._writing_user()
        return repository

    def look_again(self, repository: Repository) -> Repository:
        now = self._look(repository.id)
        if not now.exists:
            raise OutputError(f"{repository.id} was deleted, or is hidden from your token. {_LOG_IN}")
        return now

    def create(self, repo_id: str, is_private: bool) -> None:
        with self._explaining(f"create {repo_id}"):
            # False would overrule an organisation whose default is private.
            self._api.create_repo(repo_id, private=True if is_private else None, exist_ok=True)

    def files_in(self, repository: Repository) -> set[str]:
        if repository.head is None:
            return set()
        with self._explaining(f"list {repository.id}"):
            return set(self._api.list_repo_files(repository.id, revision=repository.head))

    def read(self, repository: Repository, name: str) -> bytes | None:
        """A metadata file, or None if it is missing or too large. hf_hub_download would leave it in the cache."""
        url = self._library.hf_hub_url(repository.id, name, revision=repository.head)
        headers = self._utilities.build_hf_headers(token=self._api.token)
        with (
            self._explaining(f"read {name} in {repository.id}"),
            self._utilities.get_session().stream("GET", url, headers=headers, timeout=_ANSWER_SECONDS) as response,
        ):
            if response.status_code == HTTPStatus.NOT_FOUND:
                return None
            self._utilities.hf_raise_for_status(response)
            data = bytearray()
            for piece in response.iter_bytes():
                data += piece
                if len(data) > limits.METADATA_BYTES:
                    return None
            return bytes(data)

    def addition(self, name: str, content: Path | bytes) -> Any:
        return self._library.CommitOperationAdd(name, content)

    def send(self, repository: Repository, paths: Mapping[str, Path]) -> list[Any]:
        """Uploads the files that the Hub stores apart, and gives the additions that a commit of all files needs."""
        with self._explaining(f"upload to {repository.id}"):
            additions = [self.addition(name, path) for name, path in paths.items()]
            small = [each for each in additions if each.upload_info.size < _LARGE_FILE_BYTES]
            large = [each for each in additions if each.upload_info.size >= _LARGE_FILE_BYTES]
            self._preupload(repository, small)
            # Several at once would run in threads, and Ctrl-C would have to wait until those end.
            for number, addition in enumerate(large, 1):
                size = size_text(addition.upload_info.size)
                self._reporter.line(f"Uploading {addition.path_in_repo} ({size}), {number} of {len(large)}.")
                self._preupload(repository, [addition])
        return additions

    def commit(self, repository: Repository, additions: Sequence[Any], removed: Sequence[str]) -> str:
        """Makes the one commit, unless the repository has moved on. If nothing differs, gives the latest commit."""
        with self._explaining(f"commit to {repository.id}", _MAYBE_COMMITTED):
            deletions = [self._library.CommitOperationDelete(name, is_folder=False) for name in removed]
            made = self._api.create_commit(
                repository.id, [*additions, *deletions], commit_message=_COMMIT_MESSAGE, parent_commit=repository.head
            )
        return str(made.oid)

    def _preupload(self, repository: Repository, additions: Sequence[Any]) -> None:
        self._api.preupload_lfs_files(repository.id, additions, free_memory=False)
        # The client would leave these out of the commit without a word, and has no public way to tell.
        ignored = [addition.path_in_repo for addition in additions if addition._should_ignore]
        if ignored:
            raise OutputError(
                f"The .gitignore of {repository.id} excludes {some(ignored)}, so nothing was committed. "
                "Remove that rule on the Hub."
            )

    def _require_valid(self, repo_id: object) -> None:
        if not isinstance(repo_id, str):
            raise UsageError("The repository's ID must be text, such as 'org/model'.")
        if self._api.token in repo_id:
            raise UsageError("REPO_ID holds your token. Give the repository's name, such as org/model.")
        try:
            self._utilities.validate_repo_id(repo_id)
        except ValueError as error:
            raise UsageError(f"REPO_ID takes a name such as org/model. {self._redact(str(error))}") from None

    def _writing_user(self) -> str:
        """The name of the token's owner. Refuses a token that is invalid or may only read."""
        with self._explaining("check the login"):
            user = self._api.whoami()
            if user.get("auth", {}).get("accessToken", {}).get("role") == "read":
                raise OutputError(f"Your token may only read. {_LOG_IN}")
            return str(user["name"])

    def _look(self, repo_id: str) -> Repository:
        with self._explaining(f"look up {repo_id}"):
            try:
                info = self._api.model_info(repo_id, timeout=_ANSWER_SECONDS)
            except self._utilities.RepositoryNotFoundError:
                return Repository(repo_id, exists=False)
        # The ID is another if the repository was renamed.
        return Repository(info.id, exists=True, is_private=bool(info.private), head=info.sha)

    @contextmanager
    def _explaining(self, action: str, outcome: str = _NOT_COMMITTED) -> Iterator[None]:
        """Turns any failure into an error that names the fix. It has no cause, which a traceback would print."""
        try:
            yield
        except ConversionError:
            raise
        except KeyboardInterrupt as stop:
            stop.add_note(outcome)
            raise
        except Exception as error:  # its own errors, and those of its HTTP client and of Xet
            raise self._explained(error, action, outcome) from None

    def _explained(self, error: BaseException, action: str, outcome: str) -> ConversionError:
        # A failed upload is wrapped in an error that only names the file.
        while isinstance(error, RuntimeError) and error.__cause__:
            error = error.__cause__
        said = getattr(error, "server_message", None) or str(error) or type(error).__name__
        reason = " ".join(self._redact(said).split())[:_LONGEST_REASON].rstrip(".")
        if reason.startswith("Invalid metadata in README.md"):
            return UsageError(f"{reason}. Mend its YAML header. {_NOT_COMMITTED}")
        status = getattr(getattr(error, "response", None), "status_code", None)
        return OutputError(f"Cannot {action}: {reason}. {_advice(status) or outcome}")


def _advice(status: int | None) -> str | None:
    """What to do about a refusal of the Hub's."""
    if status == HTTPStatus.UNAUTHORIZED:
        return f"The Hub does not accept your token. {_LOG_IN}"
    if status in (HTTPStatus.PAYMENT_REQUIRED, HTTPStatus.FORBIDDEN):
        return "Check the owner's name, that your token may write there, and that the owner has storage left."
    if status in (HTTPStatus.CONFLICT, HTTPStatus.PRECONDITION_FAILED):
        return f"Someone else changed the repository meanwhile; see what they did. {_NOT_COMMITTED}"
    if status == HTTPStatus.REQUEST_ENTITY_TOO_LARGE:
        return "That is past the Hub's limits. Export again with another --max-shard-size."
    if status == HTTPStatus.TOO_MANY_REQUESTS:
        return f"Wait until the Hub's rate limit has passed. {_NOT_COMMITTED}"
    return None
