"""Makes a blocking method and an asyncio one of each native operation."""

from __future__ import annotations

import asyncio
import functools
import inspect
import itertools
import weakref
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, TypeVar, overload

from ._tidings import Bell, Operation

P = ParamSpec("P")
T = TypeVar("T")

# How many operations a task may finish without waiting before the loop gets a turn.
LONGEST_RUN = 256


class operation(Generic[P, T]):
    """Marks a method that returns an `Operation`. `Blocking` classes wait for that, and `Awaiting` ones await it."""

    def __init__(self, begin: Callable[Concatenate[Any, P], Operation[T]]) -> None:
        self.begin = begin

    if TYPE_CHECKING:

        @overload
        def __get__(self, instance: Blocking, owner: object) -> Callable[P, T]: ...
        @overload
        def __get__(self, instance: Awaiting, owner: object) -> Callable[P, Coroutine[Any, Any, T]]: ...
        def __get__(self, instance: object, owner: object) -> Callable[P, object]: ...


def _realise(cls: type, wrap: Callable[[Callable[..., Operation[Any]]], Callable[..., Any]]) -> None:
    for name, marked in inspect.getmembers(cls, lambda member: isinstance(member, operation)):
        method = functools.wraps(marked.begin)(wrap(marked.begin))
        method.__qualname__ = f"{cls.__name__}.{name}"
        setattr(cls, name, method)


class Blocking:
    def __init_subclass__(cls) -> None:
        super().__init_subclass__()

        def wrap(begin: Callable[..., Operation[T]]) -> Callable[..., T]:
            def method(*arguments: object, **options: object) -> T:
                return begin(*arguments, **options).wait()

            return method

        _realise(cls, wrap)


class Awaiting:
    def __init_subclass__(cls) -> None:
        super().__init_subclass__()

        def wrap(begin: Callable[..., Operation[T]]) -> Callable[..., Coroutine[Any, Any, T]]:
            async def method(*arguments: object, **options: object) -> T:
                return await complete(begin(*arguments, **options))

            return method

        _realise(cls, wrap)


class _Porter:
    """Answers one event loop's bell. The loop's reader is what keeps it alive."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.bell = Bell()
        self.keys = itertools.count()
        self.waiters: dict[int, asyncio.Future[None]] = {}
        # Not its id, which a later task may get.
        self.busy_task: weakref.ref[asyncio.Task[Any]] | None = None
        loop.add_reader(self.bell.fileno(), self.answer)

    def answer(self) -> None:
        for key in self.bell.answer():
            if (waiter := self.waiters.get(key)) and not waiter.done():
                waiter.set_result(None)

    def is_hogged(self) -> bool:
        """Whether the same task asked last time. Others are never held back, so that they keep their order."""
        earlier, task = self.busy_task and self.busy_task(), asyncio.current_task()
        self.busy_task = weakref.ref(task) if task else None
        return earlier is task


_porters: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, weakref.ref[_Porter]] = weakref.WeakKeyDictionary()


def _porter_of(loop: asyncio.AbstractEventLoop) -> _Porter:
    if not (known := _porters.get(loop)) or not (porter := known()):
        porter = _Porter(loop)
        _porters[loop] = weakref.ref(porter)
    return porter


async def complete(work: Operation[T]) -> T:
    """The poll that yields a value also returns it, so that a cancellation cannot come between the two."""
    loop = asyncio.get_running_loop()
    porter = _porter_of(loop)
    key = next(porter.keys)
    try:
        if key % LONGEST_RUN == 0 and porter.is_hogged():
            await asyncio.sleep(0)
        while (outcome := work.poll(porter.bell, key)) is None:
            porter.waiters[key] = waiter = loop.create_future()
            await waiter
        return outcome[0]
    finally:
        porter.waiters.pop(key, None)
        work.cancel()
