"""The GGUFs in the Hub's cache, whichever program downloaded them."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from ..model.projector import projector_in_repository
from .hub_gguf import label_of, models_among, whole_files
from .names import MAIN, SHORT_HASH, ModelName, as_utf8
from .stored import StoredModel, modified, size_of

if TYPE_CHECKING:
    from ..storage.hub.stored import CachedCommit


@dataclass(frozen=True, kw_only=True)
class Downloaded(StoredModel):
    """One model in one commit of a repository."""

    snapshot: "CachedCommit" = field(compare=False)
    stem: str
    """Its path in the repository, without the ending."""

    @property
    def commit(self) -> str:
        return self.snapshot.folder.name

    @property
    def content(self) -> object:
        """Commits in which a file is the same link to one blob."""
        return self.snapshot.folder.parent, self.stem, *map(os.path.realpath, self.files)

    def possible_names(self) -> list[ModelName]:
        repo_id, _, ggufs, revisions = self.snapshot
        label = as_utf8(label_of(self.stem, {*ggufs, *self.snapshot.listing}))
        plain = [""] if MAIN in revisions or not revisions else revisions
        names = [ModelName(repo_id, each, label) for each in (*plain, self.commit[:SHORT_HASH])]
        return [*names, ModelName(repo_id, self.commit, as_utf8(self.stem))]

    def is_damaged(self) -> bool:
        listing, folder = self.snapshot.listing, self.snapshot.folder
        listed = {folder / file: entry.size for file, entry in listing.items()}
        return any(not f.exists() or size_of(f) != listed.get(f, size_of(f)) for f in self.files)


def downloads() -> Iterator[Downloaded]:
    """Yield each model that has all of its shards. The best claim to a name comes first."""
    from ..storage.hub.snapshot import hub_cache  # huggingface_hub is slow to import
    from ..storage.hub.stored import snapshots

    found = []
    for snapshot in snapshots():
        for stem, files in models_among(snapshot.ggufs).items():
            if files := whole_files(files):
                projector = projector_in_repository(files[0], snapshot.ggufs)
                found.append(
                    Downloaded(
                        cache=hub_cache(),
                        files=tuple(snapshot.folder / file for file in files),
                        projector=snapshot.folder / projector if projector else None,
                        snapshot=snapshot,
                        stem=stem,
                    )
                )
    yield from sorted(found, key=lambda d: (MAIN not in d.snapshot.revisions, -modified(d.path)))
