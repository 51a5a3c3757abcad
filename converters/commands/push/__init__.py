"""Verifies an export, and uploads it to the Hugging Face Hub in one commit."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

from converters.commands.push import card, hub_limits, stale
from converters.commands.push.client import Client, Repository, connected
from converters.commands.push.contents import Contents
from converters.commands.verify.files import check_files
from converters.engine import non_finite
from converters.errors import UsageError
from converters.output import manifest
from converters.planning.options import Options
from converters.storage import Local, PathLike, locate
from converters.support.reporting import Reporter
from converters.support.text import counted, printable, size_text, some_names


@dataclass(frozen=True)
class Push:
    """What converters.push returns."""

    status: Literal["pushed", "unchanged", "planned"]
    repo_id: str
    url: str
    # None if a dry run finds no repository, and the Hub's default would decide.
    private: bool | None
    # Whether the repository is new.
    created: bool
    # None in a dry run.
    commit: str | None
    files: tuple[str, ...]
    nbytes: int
    removed: tuple[str, ...]
    card_added: bool
    notices: tuple[str, ...]

    def as_dict(self) -> dict[str, Any]:
        return {key: list(value) if isinstance(value, tuple) else value for key, value in asdict(self).items()}

    def __str__(self) -> str:
        visibility = {True: "private", False: "public", None: "public unless its owner's default is private"}
        place = f"{self.url} ({'new, ' if self.created else ''}{visibility[self.private]})"
        amount = f"{counted(len(self.files), 'file')} ({size_text(self.nbytes)})"
        if self.status == "unchanged":
            lines = [f"{place} holds this export already."]
        elif self.status == "planned":
            lines = [f"Would push {amount} to {place}:"]
            lines += [f"  upload {name}" for name in self.files]
            lines += [f"  remove {name}" for name in self.removed]
        else:
            lines = [f"Pushed {amount} to {place}, as commit {self.commit}."]
            if self.removed:
                lines.append(f"Removed what an earlier export left: {some_names(self.removed)}.")
        return printable("\n".join(lines))


@dataclass(frozen=True)
class _Changes:
    removed: list[str]
    # The model card, if one is to be added.
    card: bytes | None
    notices: list[str]


def push(dst: PathLike, repo_id: str, **keywords: Any) -> Push:
    """Verifies the export in `dst`, and makes it the model of a Hub repository, which is created if need be."""
    options = Options.parse(keywords, "push")
    reporter = Reporter(options.quiet)
    contents = Contents.of(_local_folder(dst))
    hub_limits.require_within(contents.sizes, staying=())

    with connected(reporter, options.quiet) as client:
        # Verifying can take minutes, so whatever the Hub can refuse at once comes before it.
        repository = client.find(repo_id)
        _require_privacy(repository, options.private)
        notices = [*_visibility_notices(repository, options.private), *contents.notices]
        reporter.notices(notices)
        checked = check_files(contents.folder, contents.export, reporter)
        if checked.non_finite:
            notices.append(non_finite.notice(checked.non_finite))

        is_new = not repository.exists
        stays_private = options.private or bool(repository.is_private)
        if not options.dry_run:
            if is_new:
                client.create(repository.id, options.private)
            repository = client.look_again(repository)
            _require_privacy(repository, stays_private)

        changes = _changes(contents, repository, client)
        notices += changes.notices
        reporter.notices(notices)
        commit = None if options.dry_run else _upload(contents, changes, repository, client)

    sizes = contents.sizes | ({card.NAME: len(changes.card)} if changes.card else {})
    return Push(
        status=_status(commit, repository),
        repo_id=repository.id,
        url=client.url_of(repository),
        private=True if stays_private else repository.is_private,
        created=is_new,
        commit=commit,
        files=tuple(sorted(sizes)),
        nbytes=sum(sizes.values()),
        removed=tuple(changes.removed),
        card_added=changes.card is not None,
        notices=tuple(notices),
    )


def _local_folder(dst: PathLike) -> Local:
    folder = locate(dst)
    if not isinstance(folder, Local):
        raise UsageError(
            f"push takes a folder on disk, and {folder} is in a bucket. Copy it with `gcloud storage rsync -r` or "
            "`aws s3 sync`, or mount the bucket, and push that folder."
        )
    return folder


def _require_privacy(repository: Repository, must_be_private: bool) -> None:
    """Refuses a public repository. Asking the Hub to create it as private would succeed, and leave it public."""
    if must_be_private and repository.exists and not repository.is_private:
        raise UsageError(
            f"{repository.id} is public, so nothing was committed. Make it private in its settings on the Hub, "
            "or choose another name. To publish the model there, push without --private."
        )


def _visibility_notices(repository: Repository, wants_private: bool) -> list[str]:
    if wants_private or repository.is_private:
        return []
    if repository.exists:
        return [f"{repository.id} is public: anyone can download what is pushed to it."]
    return [
        f"{repository.id} does not exist yet. Without --private it will be public, unless its owner's default is "
        "private."
    ]


def _changes(contents: Contents, repository: Repository, client: Client) -> _Changes:
    """What the commit does besides adding the folder's files."""
    present = client.files_in(repository)
    earlier_manifest = client.read(repository, manifest.NAME) if manifest.NAME in present else None
    found = stale.find(contents.export, present, earlier_manifest)
    staying = present - set(found.names)
    hub_limits.require_within(contents.sizes, staying)

    has_card = card.NAME in contents.sizes or card.NAME in staying
    new_card = None if has_card else card.of(contents.folder, contents.export, repository.id)
    return _Changes(found.names, new_card, [*found.notices, *hub_limits.notices(contents.sizes)])


def _upload(contents: Contents, changes: _Changes, repository: Repository, client: Client) -> str:
    """Sends the files, and gives the commit that holds them."""
    additions = client.send(repository, contents.paths)
    # That may have taken hours.
    contents.require_unchanged()
    _require_privacy(client.look_again(repository), bool(repository.is_private))

    if changes.card:
        additions.append(client.addition(card.NAME, changes.card))
    return client.commit(repository, additions, changes.removed)


def _status(commit: str | None, before: Repository) -> Literal["pushed", "unchanged", "planned"]:
    if commit is None:
        return "planned"
    return "unchanged" if commit == before.head else "pushed"
