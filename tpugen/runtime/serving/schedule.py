"""Decides which prompts are at work, and which pages of the cache each has."""

from collections import deque
from dataclasses import dataclass, field

from tpugen.arch.units import ceil_div


@dataclass(eq=False)
class Completion:
    """What has followed a prompt so far. ``token_ids`` has the new tokens alone.

    ``reason`` is empty until it is over, and then "end", "length", "cancelled" or "error".
    """

    prompt_ids: list[int]
    token_ids: list[int] = field(default_factory=list[int])
    text: str = ""
    reason: str = ""


@dataclass(eq=False)
class Request:
    """It is for up to ``tokens`` more, and so many of all its tokens are ``cached``.

    Of the new tokens, a step has ``reported`` so many, and so many are ``decoded`` into the text.
    It has ``failed`` if the chip could pick none.
    """

    completion: Completion
    tokens: int
    temperature: float
    top_k: int
    seed: int
    cached: int = 0
    reported: int = 0
    decoded: int = 0
    failed: bool = False
    pages: list[int] = field(default_factory=list[int])

    @property
    def pending(self) -> list[int]:
        """Those that have yet to go through the model."""
        return (self.completion.prompt_ids + self.completion.token_ids)[self.cached :]


class Schedule:
    """Requests start in their order. Each takes all the pages that it may need, or else waits."""

    def __init__(self, batch: int, pages: int, page: int) -> None:
        self._batch, self._free, self._page = batch, list(range(pages)), page
        self.waiting, self.running = deque[Request](), list[Request]()

    def pages_for(self, request: Request) -> int:
        """Its last token never enters the cache."""
        return ceil_div(len(request.completion.prompt_ids) + request.tokens - 1, self._page)

    def admit(self) -> None:
        while self.waiting and len(self.running) < self._batch:
            if (count := self.pages_for(self.waiting[0])) > len(self._free):
                return
            self.running.append(request := self.waiting.popleft())
            request.pages = [self._free.pop() for _ in range(count)]

    def end(self, request: Request, reason: str) -> None:
        (self.running if request in self.running else self.waiting).remove(request)
        self._free += request.pages
        request.completion.reason = reason
