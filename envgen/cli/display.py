"""The line of work under way on a terminal: a progress bar where its size is known, and else a spinner."""

from __future__ import annotations

from rich.console import Console
from rich.progress import (
    BarColumn,
    DownloadColumn,
    Progress,
    ProgressColumn,
    SpinnerColumn,
    TextColumn,
    TimeRemainingColumn,
    TransferSpeedColumn,
)
from rich.table import Column


class WorkDisplay:
    def __init__(self) -> None:
        self._progress: Progress | None = None
        self._total = 0

    def show(self, text: str, done: int, total: int) -> None:
        if self._progress is None or total != self._total:
            self.close()
            self._total = total
            self._progress = Progress(*_columns(bool(total)), console=Console(stderr=True), transient=True)
            self._progress.add_task(text, total=total or None, completed=done)
            self._progress.start()
        self._progress.update(self._progress.task_ids[0], description=text, completed=done)

    def close(self) -> None:
        if self._progress:
            self._progress.stop()
            self._progress = None


def _columns(has_total: bool) -> list[ProgressColumn]:
    # Beside a bar, the text gets what 80 columns leave.
    layout = Column(no_wrap=True, overflow="ellipsis", max_width=28 if has_total else None)
    text = TextColumn("{task.description}", markup=False, table_column=layout)
    if not has_total:
        return [SpinnerColumn("line"), text]
    return [text, BarColumn(None), DownloadColumn(), TransferSpeedColumn(), TimeRemainingColumn(compact=True)]
