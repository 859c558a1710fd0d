"""A progress bar on standard error. Where that is no terminal, each step prints one line."""

from typing import Self

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn


class ProgressBar:
    def __init__(self) -> None:
        self.console = Console(stderr=True, markup=False, highlight=False, log_path=False)
        self._bar = Progress(
            TextColumn("{task.description}", markup=False),
            *(BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()),
            console=self.console,
            transient=True,
            refresh_per_second=2,  # Drawing takes CPU from the clients that are being timed.
            redirect_stdout=False,
            disable=not self.console.is_terminal,
        )
        self._task = self._bar.add_task("Starting", total=None)

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self.console.is_terminal:
            self._bar.stop()

    def begin(self, step: str, total: int, done: int = 0) -> None:
        self._bar.reset(self._task, description=step, total=total, completed=done)
        if not self.console.is_terminal:
            self.console.print(step, soft_wrap=True)

    def advance(self) -> None:
        self._bar.advance(self._task)

    def reach(self, done: int) -> None:
        self._bar.update(self._task, completed=done)
