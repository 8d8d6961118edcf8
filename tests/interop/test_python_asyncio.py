"""The Python package under asyncio."""

import asyncio
import contextlib
import gc
import os
import random

import pytest
from python_rig import broker as broker
from python_rig import tidings
from rig import PATIENCE_SECONDS


def run(scenario):
    async def connected():
        async with tidings.aio.connect() as client:
            return await scenario(client)

    return asyncio.run(asyncio.wait_for(connected(), PATIENCE_SECONDS))


def test_both_ways_of_waiting_have_the_same_names():
    def names(cls):
        return {name for name in dir(cls) if not name.startswith("_")}

    for name in set(tidings.aio.__all__) - {"Opening", "Item"}:
        assert names(getattr(tidings.aio, name)) == names(getattr(tidings, name)), name


def test_messages_requests_and_transactions(broker):
    async def scenario(client):
        async with client.subscribe("t", durable="d", count=600) as subscription:
            receipts = await asyncio.gather(*(client.publish("t", f"<a>{n}</a>") for n in range(599)))
            assert [it.position for it in receipts] == list(range(1, 600))
            assert (await (await client.enqueue("t", "<last/>"))).position == 600
            async with client.transaction() as transaction:
                async for message in subscription.messages():
                    transaction.consume(message)
        assert (await client.admin.durable("d"))["lag"] == 0

        async with client.serve("ask") as requests:
            answer = asyncio.create_task(client.call("ask", "<q/>", deadline=PATIENCE_SECONDS))
            await (await requests.receive()).reply("<a/>")
            assert (await answer).text == "<a/>"

        await client.publish("big", bytes(100_000), raw=True)
        (large,) = [item async for item in await asyncio.create_task(client.replay("big"))]
        assert b"".join([chunk async for chunk in large.chunks()]) == await large.read() == bytes(100_000)
        with pytest.raises(tidings.BadXml):
            await client.publish("t", "<a>")

    run(scenario)


def test_cancellations_and_timeouts_lose_no_message(broker):
    total, dice = 300, random.Random(7)

    async def publish(client):
        for _ in range(total):
            await client.publish("t", "<a/>")

    async def scenario(client):
        await client.admin.create_topic("t", storage="memory")
        subscription, positions, interruptions = await client.subscribe("t"), [], 0
        publishing = asyncio.create_task(publish(client))
        while len(positions) < total:
            reading = asyncio.create_task(subscription.receive(timeout=dice.choice([0, 0.001, None])))
            for _ in range(dice.randrange(4)):
                await asyncio.sleep(dice.choice([0, 0, 0.001]))
            reading.cancel()
            try:
                positions.append((await reading).position)
            except (asyncio.CancelledError, tidings.Timeout):
                interruptions += 1
        await publishing
        assert positions == list(range(1, total + 1)) and interruptions > 0

    run(scenario)


def test_a_task_that_never_waits_lets_the_loop_turn(broker):
    async def scenario(client):
        turned = []
        asyncio.get_running_loop().call_soon(turned.append, True)
        for _ in range(600):
            await client.enqueue("t", "<a/>")
        assert turned

    run(scenario)


def test_tasks_that_need_not_wait_keep_their_order(broker):
    async def scenario(client):
        order = []

        async def enqueue(number):
            await client.enqueue("t", "<a/>")
            order.append(number)

        # Each pair may get the addresses of an earlier one. The flush changes which of the two is asked to make way.
        for first in range(0, 4000, 2):
            await asyncio.gather(enqueue(first), enqueue(first + 1))
            if first == 2000:
                await client.flush()
        assert order == sorted(order)

    run(scenario)


def test_a_client_outlives_its_loops_and_they_leave_no_descriptor(broker):
    async def connect():
        return await tidings.aio.connect()

    def descriptors():
        gc.collect()
        return len(os.listdir("/dev/fd"))

    client = asyncio.run(connect())
    with contextlib.ExitStack() as stack:
        stack.callback(lambda: asyncio.run(client.close()))
        before = descriptors()
        assert [asyncio.run(client.publish("t", "<a/>")).position for _ in range(5)] == [1, 2, 3, 4, 5]
        assert descriptors() <= before
