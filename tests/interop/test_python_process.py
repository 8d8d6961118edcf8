"""The Python package at signals, at exit and across forks; and its manual and its types."""

import signal
import subprocess
import sys

import pytest
from manual import BLOCK, run_page
from python_rig import broker as broker
from python_rig import finish, frozen, program
from rig import ROOT

BLOCKING_CALLS = [
    "tidings.connect()",
    "quiet.receive()",
    "list(quiet)",
    "client.publish('t', '<a/>')",
    "client.enqueue('t', '<a/>').result()",
    "client.flush()",
    "client.subscribe('t')",
    "client.call('t', '<a/>', deadline='1h')",
    "client.admin.topics()",
    "client.send_file(tidings.__file__, 'files')",
    "[client.enqueue('t', bytes(60_000), raw=True) for _ in range(1000)]",
    "client.close()",
]


def count(broker, pattern):
    return len(broker.run("replay", pattern).splitlines())


def test_ctrl_c_interrupts_every_blocking_call(broker):
    # Another thread says when the main one is in the call, which shows too that the call lets go of the GIL.
    source = f"""
        import sys, threading
        client = tidings.connect()
        quiet = client.subscribe("quiet")
        sys.setswitchinterval(1000)
        print("connected"), input()
        for call in {BLOCKING_CALLS}:
            code, gate = compile(call, "call", "eval"), threading.Lock()
            gate.acquire()
            threading.Thread(target=lambda: gate.acquire() and print("waiting")).start()
            try:
                gate.release()
                eval(code)
            except KeyboardInterrupt:
                print("interrupted", call)
        input()
    """
    with program(source) as process:
        assert process.stdout.readline() == "connected\n"
        with frozen(broker):
            print(file=process.stdin, flush=True)
            for call in BLOCKING_CALLS:
                assert process.stdout.readline() == "waiting\n"
                process.send_signal(signal.SIGINT)
                assert process.stdout.readline() == f"interrupted {call}\n"
        finish(process)


def test_ctrl_c_ends_an_event_loop(broker):
    source = """
        import asyncio
        async def main():
            async with tidings.aio.connect() as client, client.subscribe("quiet") as quiet:
                await client.enqueue("t", "<a/>")
                asyncio.get_running_loop().call_soon(print, "waiting")
                await quiet.receive()
        asyncio.run(main())
    """
    with program(source) as process:
        assert process.stdout.readline() == "waiting\n"
        process.send_signal(signal.SIGINT)
        assert finish(process, -signal.SIGINT)[1].endswith("KeyboardInterrupt\n")
    assert count(broker, "t") == 1


def test_exit_flushes_open_and_forgotten_clients_while_threads_wait(broker):
    source = """
        import asyncio, threading
        async def listen():
            await (await (await tidings.aio.connect()).subscribe("quiet")).receive()
        client = tidings.connect()
        threading.Thread(target=list, args=[client.subscribe("t/*")], daemon=True).start()
        threading.Thread(target=asyncio.run, args=[listen()], daemon=True).start()
        for n in range(2000):
            client.enqueue("t/open", "<a/>")
        tidings.connect().enqueue("t/forgotten", "<a/>")
    """
    with program(source) as process:
        assert finish(process) == ("", "")
    assert (count(broker, "t/open"), count(broker, "t/forgotten")) == (2000, 1)


def test_exit_dismisses_daemon_threads_before_the_interpreter_kills_them(broker):
    # What is registered before the package is imported runs after it has wound up.
    source = """
        import atexit, threading
        atexit.register(lambda: (gate.set(), thread.join()))
        import tidings
        def read():
            gate.wait()
            try:
                print(pending.result())
            except SystemExit:
                print("dismissed")
        gate, pending = threading.Event(), tidings.connect().enqueue("t", "<a/>")
        (thread := threading.Thread(target=read, daemon=True)).start()
    """
    with program(source, prelude="") as process:
        assert finish(process) == ("dismissed\n", "")


def test_exit_says_what_may_be_lost(broker):
    source = """
        refused, unanswered = tidings.connect(), tidings.connect()
        try:
            refused.enqueue("t", "<a>").result()
        except tidings.BadXml:
            print("connected"), input()
        unanswered.enqueue("t", "<a/>")
    """
    with program(source) as process:
        assert process.stdout.readline() == "connected\n"
        with frozen(broker):
            errors = finish(process)[1].splitlines()
    losses = [line for line in errors if "may be lost" in line]
    assert len(losses) == 2
    assert all(any(cause in line for line in losses) for cause in ("well-formed", "no broker answered")), losses


def test_a_forked_child_needs_a_client_of_its_own(broker):
    source = """
        import gc, multiprocessing, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        client = tidings.connect()
        subscription = client.subscribe("t", durable="d")
        client.publish("t", "<parent/>")
        message = subscription.receive()
        def child():
            global client, subscription
            for call in (lambda: client.publish("t", "<a/>"), subscription.receive, message.ack, client.close):
                try:
                    call()
                except tidings.Forked as error:
                    print(error)
            del client, subscription
            gc.collect()
            own = tidings.connect()
            for n in range(500):
                own.enqueue("t", "<child/>")
        worker = multiprocessing.get_context("fork").Process(target=child)
        worker.start(), worker.join()
        print(worker.exitcode, subscription.receive().text, client.publish("t", "<parent/>").position)
    """
    with program(source) as process:
        output, errors = finish(process)
    assert (output.count("connect again in the child"), output.splitlines()[-1], errors) == (4, "0 <child/> 502", "")


def test_the_manual_runs(start_secure, tmp_path):
    run_page("python.md", start_secure(), tmp_path)


@pytest.mark.parametrize("check", ["mypy", "mypy.stubtest"])
def test_the_package_and_the_manual_are_typed(check, tmp_path):
    examples = [it for language, it, _ in BLOCK.findall((ROOT / "docs/python.md").read_text()) if language == "python"]
    files = [tmp_path / f"example{number}.py" for number in range(len(examples))]
    for file, source in zip(files, examples, strict=True):
        file.write_text(source)
    # With --strict, an exception that is not needed is an error.
    (tmp_path / "mistakes.py").write_text(
        "import tidings\n"
        "async def mistakes(blocking: tidings.Client, awaiting: tidings.aio.Client) -> None:\n"
        "    blocking.publish('t', '<a/>', priorty=1)  # type: ignore[call-arg]\n"
        "    blocking.subscribe('t').receive().body  # type: ignore[union-attr]\n"
        "    awaiting.flush()  # type: ignore[unused-coroutine]\n"
        "    (await awaiting.admin.topic('t'))['nam']  # type: ignore[misc]\n"
    )
    strict = ["--strict", "--python-version", "3.10", ROOT / "client-sdk/python/tidings", "mistakes.py", *files]
    command = [sys.executable, "-m", check, *(strict if check == "mypy" else ["tidings._tidings"])]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
